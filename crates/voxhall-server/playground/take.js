// One reply's audio and word times, which grow as they arrive.

import { SAMPLE_RATE } from "./api.js";

/** @typedef {{ start: number, end: number, from: number, to: number }} Cue Seconds, then UTF-16 offsets. */

/** That is 691 MB of samples, and more than the longest text that a server usually takes. */
export const LONGEST_HOURS = 4;
const MOST_BYTES = LONGEST_HOURS * 3600 * SAMPLE_RATE * 2;
/** The audio is kept in blocks, so that growing never copies it. */
const BLOCK_SAMPLES = 1 << 18;
const BLOCK_BYTES = 2 * BLOCK_SAMPLES;
const SAMPLES_PER_PEAK = SAMPLE_RATE / 100;
/** A highlight stays through a gap this long, so that it does not flicker between words. */
const LINGER_SECONDS = 0.25;

export class Take {
  /** Whether more may arrive. */
  isOpen = true;
  /** Why it is not the whole text, if it is not. */
  shortfall = "";
  /** The one that the server used. */
  seed = "";
  firstAudioSeconds = 0;
  /** @type {number[]} Running totals, from 0, of the loudest sample of each 10 ms. */
  peakTotals = [0];
  /** @type {Cue[]} */
  #cues = [];
  /** Where each code point of the text starts, and where the last one ends. */
  #offsets = [0];
  /** @type {Uint8Array<ArrayBuffer>[]} */
  #blocks = [];
  #size = 0;

  /** @param {import("./api.js").Speech} speech */
  constructor(speech) {
    this.speech = speech;
    let offset = 0;
    for (const character of speech.input) this.#offsets.push((offset += character.length));
  }

  /** @param {ReturnType<Take["toStored"]>} stored */
  static async fromStored({ speech, pcm, cues, shortfall, seed, firstAudioSeconds }) {
    const take = Object.assign(new Take(speech), { isOpen: false, shortfall, seed, firstAudioSeconds });
    take.#cues = cues;
    for (let at = 0; at < pcm.size; at += BLOCK_BYTES) take.#add(new Uint8Array(await pcm.slice(at, at + BLOCK_BYTES).arrayBuffer()));
    return take;
  }

  toStored() {
    const { speech, shortfall, seed, firstAudioSeconds } = this;
    return { speech, pcm: this.#pcm(), cues: this.#cues, shortfall, seed, firstAudioSeconds };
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
    const text = atob(base64).slice(0, MOST_BYTES - this.#size);
    this.#add(new Uint8Array(text.length).map((_, at) => text.charCodeAt(at)));
  }

  /** @param {Uint8Array} bytes */
  #add(bytes) {
    while (bytes.length > 0) {
      const block = (this.#blocks[Math.floor(this.#size / BLOCK_BYTES)] ??= new Uint8Array(BLOCK_BYTES));
      const part = bytes.subarray(0, BLOCK_BYTES - (this.#size % BLOCK_BYTES));
      block.set(part, this.#size % BLOCK_BYTES);
      this.#size += part.length;
      bytes = bytes.subarray(part.length);
    }
    for (let at = (this.peakTotals.length - 1) * SAMPLES_PER_PEAK; at + SAMPLES_PER_PEAK <= this.length; at += SAMPLES_PER_PEAK) {
      const peak = this.samples(at, SAMPLES_PER_PEAK).reduce((peak, sample) => Math.max(peak, Math.abs(sample)), 0);
      this.peakTotals.push((this.peakTotals.at(-1) ?? 0) + peak);
    }
  }

  /** @param {import("./api.js").Word[]} words */
  addWords(words) {
    for (const { start, end, span } of words) {
      const [from = 0, to = 0] = span.map((point) => this.#offsets[point]);
      this.#cues.push({ start, end, from, to });
    }
  }

  /**
   * @param {number} seconds
   * @param {boolean} isPaused The last word then stays, however long ago it ended.
   */
  cueAt(seconds, isPaused) {
    const cue = this.#cues.findLast(({ start }) => start <= seconds);
    return cue && (isPaused || seconds < cue.end + LINGER_SECONDS) ? cue : undefined;
  }

  /**
   * @param {number} first
   * @param {number} count
   */
  samples(first, count) {
    const samples = new Float32Array(count);
    for (let done = 0; done < count; ) {
      const block = this.#blocks[Math.floor((first + done) / BLOCK_SAMPLES)];
      if (!block) break;
      const part = new Int16Array(block.buffer, 2 * ((first + done) % BLOCK_SAMPLES)).subarray(0, count - done);
      samples.set(part, done);
      done += part.length;
    }
    return samples.map((sample) => sample / 32768);
  }

  #pcm() {
    return new Blob(this.#blocks).slice(0, 2 * this.length);
  }

  toWav() {
    const size = 2 * this.length;
    const [linear, mono, bytesPerSample, bits] = [1, 1, 2, 16];
    const parts = [
      ...["RIFF", Uint32Array.of(36 + size), "WAVE"],
      ...["fmt ", Uint32Array.of(16), Uint16Array.of(linear, mono)],
      ...[Uint32Array.of(SAMPLE_RATE, SAMPLE_RATE * bytesPerSample), Uint16Array.of(bytesPerSample, bits)],
      ...["data", Uint32Array.of(size), this.#pcm()],
    ];
    return new Blob(parts, { type: "audio/wav" });
  }
}
