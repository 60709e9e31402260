// The controls and figures of the latest take.

import { download, find, write } from "./dom.js";
import { clock, delay } from "./format.js";
import { Player } from "./player.js";
import { Take } from "./take.js";
import { Waveform } from "./waveform.js";

/** @type {Record<string, number>} */
const SKIP_SECONDS = { ArrowLeft: -2, ArrowDown: -2, ArrowRight: 2, ArrowUp: 2 };

export class Deck {
  #take = Object.assign(new Take({ model: "", input: "" }), { isOpen: false });
  #player = new Player(() => this.stop());
  #waveform = new Waveform(() => this.#render());
  #play = find("#play", HTMLButtonElement);
  #position = find("#position", HTMLInputElement);
  #download = find("#download", HTMLButtonElement);
  #firstAudio = find("#first-audio", HTMLElement);
  #clock = find("#clock", HTMLElement);
  #length = find("#length", HTMLElement);
  #seed = find("#take-seed", HTMLElement);
  #shortfall = find("#shortfall", HTMLElement);
  #wave = find(".wave", HTMLElement);
  #isWaiting = false;
  /** Whether it is playing or paused, as opposed to stopped. */
  #hasPlace = false;
  #isRenderDue = false;
  #onRender;

  /** @param {(cue: import("./take.js").Cue | undefined, isBusy: boolean) => void} onRender */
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
    this.#download.addEventListener("click", () => download(this.#take.toWav(), this.#take.shortfall ? "speech-incomplete.wav" : "speech.wav"));
  }

  get take() {
    return this.#take;
  }

  /** Call it from the click that asks for a take. The last one stays until that has audio. */
  awaitTake() {
    this.stop();
    this.#player.wake();
    this.#isWaiting = true;
    this.#render();
  }

  /** @param {Take} take It plays if it was awaited. */
  load(take) {
    this.#take = take;
    this.#player.seek(0);
    if (this.#isWaiting) this.#resume();
    this.#isWaiting = false;
    this.#render();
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

  stop() {
    this.#isWaiting = this.#hasPlace = false;
    this.pause();
  }

  #resume() {
    if (!this.#take.isOpen && this.#player.seconds > this.#take.seconds - 0.05) this.#player.seek(0);
    this.#hasPlace = true;
    this.#player.play(this.#take);
    this.#render();
  }

  /** @param {number} seconds */
  #seek(seconds) {
    this.#player.seek(Math.min(Math.max(seconds, 0), this.#take.seconds));
    this.#render();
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
    this.#waveform.draw(take.peakTotals, isEmpty ? 0 : seconds / take.seconds);
    this.#wave.classList.toggle("waiting", this.#isWaiting);
    this.#play.classList.toggle("playing", isPlaying);
    this.#play.setAttribute("aria-label", isPlaying ? "Pause" : "Play");
    this.#play.disabled = this.#position.disabled = isEmpty || this.#isWaiting;
    this.#download.disabled = isEmpty || take.isOpen;
    this.#position.max = String(take.seconds);
    this.#position.valueAsNumber = seconds;
    this.#position.setAttribute("aria-valuetext", `${clock(seconds)} of ${clock(take.seconds)}`);
    write(this.#clock, clock(seconds));
    write(this.#length, isEmpty ? "–" : `${take.seconds.toFixed(1)} s`);
    write(this.#firstAudio, isEmpty ? "–" : delay(take.firstAudioSeconds));
    write(this.#seed, take.seed);
    find("#take-seed-entry", HTMLElement).hidden = !take.seed;
    write(this.#shortfall, take.shortfall);
    this.#onRender(this.#hasPlace ? take.cueAt(seconds, !isPlaying) : undefined, isPlaying || take.isOpen || this.#isWaiting);
    if (isPlaying) this.#renderSoon();
  }
}
