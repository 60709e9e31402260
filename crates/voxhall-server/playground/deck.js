// The controls and figures of the latest take.

import { find, write } from "./dom.js";
import { clock, delay } from "./format.js";
import { Player } from "./player.js";
import { Take } from "./take.js";
import { Waveform } from "./waveform.js";

/** @type {Record<string, number>} */
const SKIP_SECONDS = { ArrowLeft: -2, ArrowDown: -2, ArrowRight: 2, ArrowUp: 2 };

export class Deck {
  #take = Object.assign(new Take(""), { isOpen: false });
  #player = new Player(() => this.#render());
  #waveform = new Waveform(() => this.#render());
  #play = find("#play", HTMLButtonElement);
  #position = find("#position", HTMLInputElement);
  #download = find("#download", HTMLButtonElement);
  #firstAudio = find("#first-audio", HTMLElement);
  #clock = find("#clock", HTMLElement);
  #length = find("#length", HTMLElement);
  #wave = find(".wave", HTMLElement);
  #fileUrl = "";
  #isRenderDue = false;
  #onRender;

  /** @param {(take: Take, seconds: number | null) => void} onRender Gets the place being played, if any. */
  constructor(onRender) {
    this.#onRender = onRender;
    this.#play.addEventListener("click", () => (this.#player.isPlaying ? this.pause() : this.#resume()));
    this.#position.addEventListener("input", () => this.#seek(this.#position.valueAsNumber));
    this.#position.addEventListener("keydown", (event) => {
      const skip = SKIP_SECONDS[event.key];
      if (!skip) return;
      event.preventDefault();
      this.#seek(this.#player.seconds + skip);
    });
    this.#download.addEventListener("click", () => this.#save());
  }

  /** @param {Take} take It plays as soon as it has audio. */
  load(take) {
    this.#player.pause();
    this.#take = take;
    this.#player.seek(0);
    URL.revokeObjectURL(this.#fileUrl);
    write(this.#firstAudio, "–");
    this.#resume();
  }

  /** Call it whenever the take has grown or closed. */
  update() {
    this.#player.feed();
    this.#renderSoon();
  }

  pause() {
    this.#player.pause();
    this.#render();
  }

  /** @param {number} seconds */
  showFirstAudio(seconds) {
    write(this.#firstAudio, delay(seconds));
  }

  #resume() {
    if (!this.#take.isOpen && this.#player.seconds > this.#take.seconds - 0.05) this.#player.seek(0);
    this.#player.play(this.#take);
    this.#render();
  }

  /** @param {number} seconds */
  #seek(seconds) {
    this.#player.seek(Math.min(Math.max(seconds, 0), this.#take.seconds));
    this.#render();
  }

  #save() {
    URL.revokeObjectURL(this.#fileUrl);
    this.#fileUrl = URL.createObjectURL(this.#take.toWav());
    Object.assign(document.createElement("a"), { href: this.#fileUrl, download: "speech.wav" }).click();
  }

  #renderSoon() {
    if (this.#isRenderDue) return;
    this.#isRenderDue = true;
    requestAnimationFrame(() => {
      this.#isRenderDue = false;
      this.#render();
    });
  }

  #render() {
    const take = this.#take;
    const { seconds, isPlaying } = this.#player;
    const isEmpty = take.length === 0;
    this.#waveform.draw(take.peaks, isEmpty ? 0 : seconds / take.seconds);
    this.#wave.classList.toggle("waiting", isEmpty && take.isOpen);
    this.#play.classList.toggle("playing", isPlaying);
    this.#play.setAttribute("aria-label", isPlaying ? "Pause" : "Play");
    this.#play.disabled = this.#position.disabled = isEmpty;
    this.#download.disabled = isEmpty || take.isOpen;
    this.#position.max = String(take.seconds);
    this.#position.valueAsNumber = seconds;
    this.#position.setAttribute("aria-valuetext", `${clock(seconds)} of ${clock(take.seconds)}`);
    write(this.#clock, clock(seconds));
    write(this.#length, isEmpty ? "–" : `${take.seconds.toFixed(1)} s`);
    this.#onRender(take, isPlaying ? seconds : null);
    if (isPlaying) this.#renderSoon();
  }
}
