// The dialog that turns a recording or a file into a stored voice.

import { find, write } from "./dom.js";
import { clock, sentence } from "./format.js";
import { record } from "./microphone.js";

const MOST_RECORDED_SECONDS = 30;
/** The server's limit on a request. */
const MOST_MEBIBYTES = 32;

export class Cloning {
  #dialog = find("#clone", HTMLDialogElement);
  #form = find("#clone-form", HTMLFormElement);
  #record = find("#record", HTMLButtonElement);
  #file = find("#file", HTMLInputElement);
  #preview = find("#preview", HTMLAudioElement);
  #submit = find("#clone-save", HTMLButtonElement);
  #error = find("#clone-error", HTMLElement);
  /** @type {Blob | null} */
  #clip = null;
  /** @type {AbortController | null} */
  #recording = null;
  #mostSeconds = MOST_RECORDED_SECONDS;
  #isSaving = false;
  #store;

  /** @param {(name: string, clip: Blob, transcript: string) => Promise<void>} store */
  constructor(store) {
    this.#store = store;
    this.#record.addEventListener("click", () => (this.#recording ? this.#recording.abort() : this.#listen()));
    this.#file.addEventListener("click", () => this.#recording?.abort());
    this.#file.addEventListener("change", () => this.#takeFile());
    this.#form.addEventListener("submit", (event) => {
      event.preventDefault();
      this.#save();
    });
    find("#clone-cancel", HTMLElement).addEventListener("click", () => this.#dialog.close());
    this.#dialog.addEventListener("close", () => {
      this.#recording?.abort();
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
    this.#mostSeconds = Math.min(MOST_RECORDED_SECONDS, model.longest_reference - 1);
    write(this.#error, "");
    this.#dialog.showModal();
  }

  submit() {
    this.#form.requestSubmit();
  }

  async #listen() {
    this.#recording = new AbortController();
    this.#preview.pause();
    this.#record.classList.add("recording");
    write(this.#error, "");
    try {
      const show = (/** @type {number} */ seconds) => write(this.#record, `Stop ${clock(seconds)}`);
      const clip = await record(this.#recording.signal, this.#mostSeconds, show);
      if (clip) this.#hold(clip, "Your recording");
    } catch (error) {
      write(this.#error, sentence(error));
    }
    this.#recording = null;
    this.#record.classList.remove("recording");
    write(this.#record, "Record");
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
    if (this.#recording) return write(this.#error, "Stop the recording first.");
    if (!this.#clip) return write(this.#error, "Record a clip or choose a file first.");
    const name = find("#name", HTMLInputElement).value.trim();
    const transcript = find("#transcript", HTMLTextAreaElement).value.trim();
    this.#isSaving = true;
    write(this.#error, "");
    write(this.#submit, "Saving…");
    try {
      await this.#store(name, this.#clip, transcript);
      this.#form.reset();
      this.#hold(null);
      this.#dialog.close();
    } catch (error) {
      // It may have been closed in the meantime.
      if (!this.isOpen) this.#dialog.showModal();
      write(this.#error, sentence(error));
    }
    this.#isSaving = false;
    write(this.#submit, "Save voice");
  }
}
