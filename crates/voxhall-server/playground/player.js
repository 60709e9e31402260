// Plays a take while it grows. Web Audio is only ever given the next few seconds.

import { SAMPLE_RATE } from "./api.js";

const AHEAD_SECONDS = 3;
/** The time that the audio thread gets to pick up the first piece, and the first after a gap. */
const LEAD_SECONDS = 0.05;

export class Player {
  /** @type {AudioContext | undefined} */
  #context;
  /** @type {import("./take.js").Take | undefined} Set while playing. */
  #take;
  /** @type {Set<AudioBufferSourceNode>} */
  #sources = new Set();
  /** The samples from `#first` up to `#next` are scheduled with no gap. */
  #first = 0;
  #next = 0;
  /** The frame of the context's clock at which sample 0 would play. */
  #origin = 0;
  #onEnd;

  /** @param {() => void} onEnd Called when a whole take has been played. */
  constructor(onEnd) {
    this.#onEnd = onEnd;
  }

  get isPlaying() {
    return this.#take !== undefined;
  }

  get seconds() {
    const sample = (this.#context?.currentTime ?? 0) * SAMPLE_RATE - this.#origin;
    return Math.min(Math.max(sample, this.#first), this.#next) / SAMPLE_RATE;
  }

  /** Browsers allow this only in answer to a click or a key. */
  wake() {
    // At the take's own rate, pieces join exactly.
    this.#context ??= new AudioContext({ sampleRate: SAMPLE_RATE });
    this.#context.resume();
  }

  /** @param {import("./take.js").Take} take */
  play(take) {
    this.wake();
    this.#take = take;
    this.feed();
  }

  pause() {
    this.#take = undefined;
    this.seek(this.seconds);
    this.#context?.suspend();
  }

  /** @param {number} seconds */
  seek(seconds) {
    for (const source of this.#sources) {
      source.onended = null;
      source.stop();
    }
    this.#sources.clear();
    this.#first = this.#next = Math.round(seconds * SAMPLE_RATE);
    this.#origin = -Infinity;
    this.feed();
  }

  /** Call it whenever the take has grown or closed. */
  feed() {
    const [context, take] = [this.#context, this.#take];
    if (!context || !take) return;
    const now = context.currentTime * SAMPLE_RATE;
    while (this.#next < take.length && this.#origin + this.#next < now + AHEAD_SECONDS * SAMPLE_RATE) {
      if (this.#origin + this.#next <= now) {
        this.#first = this.#next;
        this.#origin = Math.ceil(now + LEAD_SECONDS * SAMPLE_RATE) - this.#next;
      }
      this.#schedule(context, take.samples(this.#next, Math.min(take.length - this.#next, SAMPLE_RATE)));
    }
    if (this.#sources.size === 0 && !take.isOpen) {
      this.pause();
      this.#onEnd();
    }
  }

  /**
   * @param {AudioContext} context
   * @param {Float32Array} samples
   */
  #schedule(context, samples) {
    const buffer = new AudioBuffer({ length: samples.length, sampleRate: SAMPLE_RATE });
    buffer.getChannelData(0).set(samples);
    const source = new AudioBufferSourceNode(context, { buffer });
    source.connect(context.destination);
    // Unlike a timer, this keeps its pace in a hidden tab.
    source.onended = () => {
      this.#sources.delete(source);
      this.feed();
    };
    source.start((this.#origin + this.#next) / SAMPLE_RATE);
    this.#sources.add(source);
    this.#next += samples.length;
  }
}
