// The list of the person's stored voices, in which each can be heard and deleted.

import { create, find, tell, write } from "./dom.js";
import { sentence } from "./format.js";

const SAMPLE = "This is how I sound when I read a sentence aloud.";

export class VoiceList {
  #card = find("#voices", HTMLElement);
  #list = find("#voice-list", HTMLElement);
  #sample = find("#voice-sample", HTMLAudioElement);
  #notice = find("#voice-notice", HTMLElement);
  #error = find("#voice-error", HTMLElement);
  #shown = "";
  #request = new AbortController();
  #api;
  #page;

  /**
   * @param {import("./api.js").Api} api
   * @param {{ cloner: () => string | undefined, onPlay: () => void, onChange: () => Promise<void> }} page
   */
  constructor(api, page) {
    this.#api = api;
    this.#page = page;
  }

  /** @param {import("./api.js").StoredVoice[]} voices */
  offer(voices) {
    const canPlay = this.#page.cloner() !== undefined;
    this.#card.hidden = voices.length === 0 && !this.#notice.textContent;
    // Rebuilding it would take the focus away.
    if (this.#shown === (this.#shown = JSON.stringify([voices, canPlay]))) return;
    this.#list.replaceChildren(...voices.map((voice) => this.#row(voice, canPlay)));
  }

  /** @param {string} message */
  announce(message) {
    this.#card.hidden = false;
    write(this.#error, "");
    tell(this.#notice, message);
  }

  /**
   * @param {import("./api.js").StoredVoice} voice
   * @param {boolean} canPlay
   */
  #row({ name, transcript }, canPlay) {
    /** @type {(verb: string, act: () => Promise<void>) => HTMLButtonElement} */
    const button = (verb, act) => create("button", { type: "button", textContent: verb, ariaLabel: `${verb} ${name}`, onclick: () => this.#try(act) });
    const [row, about] = [create("li", {}), create("div", {})];
    about.append(create("strong", { textContent: name }), create("p", { className: "hint", dir: "auto", textContent: transcript ?? "No transcript" }));
    row.append(about, ...(canPlay ? [button("Play", () => this.#play(name))] : []), button("Delete", () => this.#delete(name)));
    return row;
  }

  /** @param {() => Promise<void>} act */
  async #try(act) {
    this.#request.abort();
    this.#sample.pause();
    const { signal } = (this.#request = new AbortController());
    for (const line of [this.#error, this.#notice]) write(line, "");
    await act().catch((error) => {
      if (signal.aborted) return;
      write(this.#notice, "");
      tell(this.#error, sentence(error));
    });
  }

  /** @param {string} voice */
  async #play(voice) {
    this.#page.onPlay();
    write(this.#notice, `Making a sample of “${voice}”…`);
    const audio = await this.#api.speakWhole({ model: this.#page.cloner() ?? "", voice, input: SAMPLE }, this.#request.signal);
    URL.revokeObjectURL(this.#sample.src);
    Object.assign(this.#sample, { src: URL.createObjectURL(audio), hidden: false });
    write(this.#notice, "");
    await this.#sample.play();
  }

  /** @param {string} name */
  async #delete(name) {
    if (!confirm(`Delete the voice “${name}”? Its recording is deleted too.`)) return;
    await this.#api.deleteVoice(name);
    this.#sample.hidden = true;
    await this.#page.onChange();
    this.announce(`Deleted the voice “${name}”.`);
  }
}
