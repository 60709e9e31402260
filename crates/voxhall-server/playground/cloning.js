// The dialog that turns a recording or a file into a stored voice.

import { ApiError } from "./api.js";
import { find, tell, write } from "./dom.js";
import { sentence } from "./format.js";
import { Recorder } from "./microphone.js";

const MOST_RECORDED_SECONDS = 30;
/** The server's limit on a request. */
const MOST_MEBIBYTES = 32;

export class Cloning {
  #dialog = find("#clone", HTMLDialogElement);
  #form = find("#clone-form", HTMLFormElement);
  #file = find("#file", HTMLInputElement);
  #preview = find("#preview", HTMLAudioElement);
  #submit = find("#clone-save", HTMLButtonElement);
  #error = find("#clone-error", HTMLElement);
  /** @type {Blob | null} */
  #clip = null;
  #cancel = find("#clone-cancel", HTMLButtonElement);
  #recorder = new Recorder(find("#record", HTMLButtonElement), this.#error, () => this.#preview.pause(), (clip) => this.#hold(clip, "Your recording"));
  #isSaving = false;
  #store;
  #onSaved;

  /**
   * @param {(name: string, clip: Blob, transcript: string, replace: boolean) => Promise<string>} store Gives a message.
   * @param {(message: string) => void} onSaved
   */
  constructor(store, onSaved) {
    this.#store = store;
    this.#onSaved = onSaved;
    this.#file.addEventListener("click", () => this.#recorder.stop());
    this.#file.addEventListener("change", () => this.#takeFile());
    this.#form.addEventListener("submit", (event) => {
      event.preventDefault();
      this.#save();
    });
    this.#cancel.addEventListener("click", () => this.#dialog.close());
    // A clip that is on its way cannot be called back.
    this.#dialog.addEventListener("cancel", (event) => this.#isSaving && event.preventDefault());
    this.#dialog.addEventListener("close", () => {
      this.#recorder.stop();
      this.#preview.pause();
    });
    this.#hold(null);
  }

  get isOpen() {
    return this.#dialog.open;
  }

  /** @param {import("./api.js").Model} model */
  open(model) {
    // A recording stops a moment late, and must still fit.
    this.#recorder.mostSeconds = Math.min(MOST_RECORDED_SECONDS, model.longest_reference - 1);
    write(this.#error, "");
    this.#dialog.showModal();
  }

  submit() {
    this.#form.requestSubmit();
  }

  #takeFile() {
    const file = this.#file.files?.[0];
    if (!file) return;
    const fits = file.size < MOST_MEBIBYTES * 2 ** 20;
    write(this.#error, fits ? "" : `That file is over ${MOST_MEBIBYTES} MiB. Choose a shorter clip.`);
    if (fits) this.#hold(file, file.name);
    // Otherwise the same file could not be chosen again.
    this.#file.value = "";
  }

  /**
   * @param {Blob | null} clip
   * @param {string} [label]
   */
  #hold(clip, label = "No clip yet") {
    this.#clip = clip;
    const old = this.#preview.src;
    if (clip) this.#preview.src = URL.createObjectURL(clip);
    else this.#preview.removeAttribute("src");
    this.#preview.load();
    URL.revokeObjectURL(old);
    this.#preview.hidden = !clip;
    write(find("#clip-state", HTMLElement), label);
  }

  async #save() {
    if (this.#isSaving) return;
    if (this.#recorder.isRecording) return tell(this.#error, "Stop the recording first.");
    const clip = this.#clip;
    if (!clip) return tell(this.#error, "Record a clip or choose a file first.");
    const name = find("#name", HTMLInputElement).value.trim();
    const transcript = find("#transcript", HTMLTextAreaElement).value.trim();
    this.#isSaving = this.#cancel.disabled = true;
    write(this.#error, "");
    write(this.#submit, "Saving…");
    try {
      const message = await this.#store(name, clip, transcript, false).catch((error) => {
        if (!(error instanceof ApiError && error.status === 409)) throw error;
        if (confirm(`You already have a voice named “${name}”. Replace it?`)) return this.#store(name, clip, transcript, true);
        throw new Error("that name is taken; choose another");
      });
      this.#form.reset();
      this.#hold(null);
      this.#dialog.close();
      this.#onSaved(message);
    } catch (error) {
      // It may have been closed in the meantime.
      if (!this.isOpen) this.#dialog.showModal();
      tell(this.#error, sentence(error));
    }
    this.#isSaving = this.#cancel.disabled = false;
    write(this.#submit, "Save voice");
  }
}
