// One reply's audio and word times, which grow as they arrive.

import { SAMPLE_RATE } from "./api.js";

/** @typedef {{ start: number, end: number, from: number, to: number }} Cue Seconds, then UTF-16 offsets. */

/** That is 58 MB of samples. */
export const LONGEST_MINUTES = 20;
const MOST_BYTES = LONGEST_MINUTES * 60 * SAMPLE_RATE * 2;
const SAMPLES_PER_PEAK = SAMPLE_RATE / 100;
/** A highlight stays through a gap this long, so that it does not flicker between words. */
const LINGER_SECONDS = 0.25;

export class Take {
  /** Whether more may arrive. */
  isOpen = true;
  /** @type {number[]} The loudest sample of each 10 ms, from 0 to 1. */
  peaks = [];
  /** @type {Cue[]} */
  #cues = [];
  /** Where each code point of the text starts, and where the last one ends. */
  #offsets = [0];
  #pcm = new Uint8Array(0);
  #size = 0;

  /** @param {string} text */
  constructor(text) {
    this.text = text;
    let offset = 0;
    for (const character of text) this.#offsets.push((offset += character.length));
  }

  /** In samples. */
  get length() {
    return this.#size >> 1;
  }

  get seconds() {
    return this.length / SAMPLE_RATE;
  }

  get isFull() {
    return this.#size === MOST_BYTES;
  }

  /** @param {string} base64 Of 16-bit samples. Whatever does not fit is dropped. */
  addAudio(base64) {
    const bytes = atob(base64).slice(0, MOST_BYTES - this.#size);
    if (this.#size + bytes.length > this.#pcm.length) {
      const larger = new Uint8Array(Math.min(2 * (this.#size + bytes.length), MOST_BYTES));
      larger.set(this.#pcm);
      this.#pcm = larger;
    }
    for (let at = 0; at < bytes.length; at++) this.#pcm[this.#size++] = bytes.charCodeAt(at);
    for (let at = this.peaks.length * SAMPLES_PER_PEAK; at + SAMPLES_PER_PEAK <= this.length; at += SAMPLES_PER_PEAK) {
      this.peaks.push(Math.max(...this.samples(at, SAMPLES_PER_PEAK).map(Math.abs)));
    }
  }

  /** @param {import("./api.js").Word[]} words */
  addWords(words) {
    for (const { start, end, span } of words) {
      const [from = 0, to = 0] = span.map((point) => this.#offsets[point]);
      this.#cues.push({ start, end, from, to });
    }
  }

  /** @param {number} seconds */
  cueAt(seconds) {
    const cue = this.#cues.findLast(({ start }) => start <= seconds);
    return cue && seconds < cue.end + LINGER_SECONDS ? cue : undefined;
  }

  /**
   * @param {number} first
   * @param {number} count
   */
  samples(first, count) {
    const view = new DataView(this.#pcm.buffer, 2 * first, 2 * count);
    return new Float32Array(count).map((_, at) => view.getInt16(2 * at, true) / 32768);
  }

  toWav() {
    const size = 2 * this.length;
    const [linear, mono, bytesPerSample, bits] = [1, 1, 2, 16];
    const parts = [
      ...["RIFF", Uint32Array.of(36 + size), "WAVE"],
      ...["fmt ", Uint32Array.of(16), Uint16Array.of(linear, mono)],
      ...[Uint32Array.of(SAMPLE_RATE, SAMPLE_RATE * bytesPerSample), Uint16Array.of(bytesPerSample, bits)],
      ...["data", Uint32Array.of(size), this.#pcm.subarray(0, size)],
    ];
    return new Blob(parts, { type: "audio/wav" });
  }
}
