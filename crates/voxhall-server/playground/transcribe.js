// Turns a file or what the microphone hears into text or subtitles.

import { download, find, tell, write } from "./dom.js";
import { sentence } from "./format.js";
import { Recorder } from "./microphone.js";
import { keep, recall } from "./storage.js";

const MOST_RECORDED_SECONDS = 1800;

export class Transcribe {
  #card = find("#transcribe", HTMLElement);
  #file = find("#listen-file", HTMLInputElement);
  #format = find("#listen-format", HTMLSelectElement);
  #state = find("#listen-state", HTMLElement);
  #text = find("#heard", HTMLElement);
  #error = find("#listen-error", HTMLElement);
  #cancel = find("#listen-cancel", HTMLButtonElement);
  #retry = find("#listen-retry", HTMLButtonElement);
  #download = find("#listen-download", HTMLButtonElement);
  #request = new AbortController();
  /** @type {Blob | undefined} It is kept for another try or another format. */
  #recording;
  /** @type {{ text: string, format: string }} */
  #result = recall("transcript") ?? { text: "", format: "text" };
  #api;

  /**
   * @param {import("./api.js").Api} api
   * @param {() => void} onRecord
   */
  constructor(api, onRecord) {
    this.#api = api;
    const recorder = new Recorder(find("#listen-record", HTMLButtonElement), this.#error, onRecord, (clip) => this.#send(clip));
    recorder.mostSeconds = MOST_RECORDED_SECONDS;
    this.#file.addEventListener("change", () => {
      this.#send(this.#file.files?.[0]);
      // Otherwise the same file could not be chosen again.
      this.#file.value = "";
    });
    this.#format.addEventListener("change", () => {
      const isStale = this.#result.text && this.#result.format !== this.#format.value;
      if (this.#recording) this.#send(this.#recording);
      else this.#show(isStale ? "Choose the recording again for that form." : "");
    });
    this.#retry.addEventListener("click", () => this.#send(this.#recording));
    this.#cancel.addEventListener("click", () => this.#request.abort());
    this.#download.addEventListener("click", () => {
      const { text, format } = this.#result;
      download(new Blob([text]), `transcript.${format === "text" ? "txt" : format}`);
    });
    this.#format.value = this.#result.format;
    this.#show("");
  }

  /** @param {string | null} recogniser */
  offer(recogniser) {
    this.#card.hidden = !recogniser;
    write(find("#listen-hint", HTMLElement), `With ${recogniser}. A recording or a video of up to an hour.`);
  }

  /** @param {Blob | undefined} recording */
  async #send(recording) {
    if (!recording) return;
    this.#recording = recording;
    this.#request.abort();
    const [request, format] = [(this.#request = new AbortController()), this.#format.value];
    write(this.#error, "");
    write(this.#state, "Transcribing…");
    [this.#cancel.hidden, this.#retry.hidden] = [false, true];
    const outcome = await this.#api.transcribe(recording, format, request.signal).catch((/** @type {Error} */ error) => error);
    if (request !== this.#request) return;
    [this.#cancel.hidden, this.#retry.hidden] = [true, typeof outcome === "string"];
    if (typeof outcome !== "string") {
      if (!request.signal.aborted) tell(this.#error, sentence(outcome));
      return this.#show(request.signal.aborted ? "Cancelled." : "");
    }
    if (!outcome.trim()) return this.#show("No speech was heard.");
    keep("transcript", (this.#result = { text: outcome, format }));
    this.#show("");
  }

  /** @param {string} state */
  #show(state) {
    write(this.#state, state);
    write(this.#text, this.#result.text.trimEnd());
    this.#text.hidden = this.#download.hidden = !this.#result.text;
  }
}
