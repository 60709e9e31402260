// Draws a take as bars, and colours those that have been played.

import { find } from "./dom.js";

const PITCH_PIXELS = 5;
/** A faint take is not magnified beyond this level. */
const LEAST_SCALE = 0.1;

export class Waveform {
  #svg = find("#wave", SVGSVGElement);
  #played = find("#wave-played", SVGPathElement);
  #ahead = find("#wave-ahead", SVGPathElement);

  /** @param {() => void} onResize */
  constructor(onResize) {
    new ResizeObserver(onResize).observe(find(".wave", HTMLElement));
  }

  /**
   * @param {number[]} totals Running totals of its peaks, from 0.
   * @param {number} played From 0 to 1.
   */
  draw(totals, played) {
    const { width, height } = this.#svg.getBoundingClientRect();
    const count = Math.floor(width / PITCH_PIXELS);
    const levels = Array.from({ length: count }, (_, bar) => {
      const peaks = totals.length - 1;
      const [from, to] = [Math.floor((bar * peaks) / count), Math.ceil(((bar + 1) * peaks) / count)];
      return ((totals[to] ?? 0) - (totals[from] ?? 0)) / (to - from || 1);
    });
    const scale = (height - PITCH_PIXELS) / Math.max(LEAST_SCALE, ...levels);
    const bars = levels.map((level, bar) => {
      return `M${(bar + 0.5) * PITCH_PIXELS} ${((height - level * scale) / 2).toFixed(1)}v${(level * scale).toFixed(1)}`;
    });
    const split = Math.round(played * count);
    this.#played.setAttribute("d", bars.slice(0, split).join(""));
    this.#ahead.setAttribute("d", bars.slice(split).join(""));
  }
}
