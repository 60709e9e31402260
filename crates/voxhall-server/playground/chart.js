// A small chart of the latest readings of one figure.

import { find, write } from "./dom.js";

const SPAN_MS = 60_000;
/** Readings further apart than this are not joined. */
const GAP_MS = 3500;

export class Chart {
  /** @type {{ time: number, value: number }[]} */
  #readings = [];
  #figure;
  #format;
  #leastTop;

  /**
   * @param {string} selector
   * @param {(value: number) => string} format
   * @param {number} leastTop The scale reaches at least this far.
   */
  constructor(selector, format, leastTop) {
    this.#figure = find(selector, HTMLElement);
    this.#format = format;
    this.#leastTop = leastTop;
  }

  /**
   * Moves the chart on to the present.
   * @param {number | null} value Null if there is nothing new.
   * @param {string | null} detail Null if the server has not answered, so that no figure is current.
   */
  advance(value, detail) {
    const now = performance.now();
    this.#readings = this.#readings.filter(({ time }) => now - time < SPAN_MS);
    if (value !== null) this.#readings.push({ time: now, value });
    const top = roundUp(Math.max(this.#leastTop, ...this.#readings.map((reading) => reading.value)));

    /** @type {[x: number, y: number][][]} */
    const runs = [];
    let previous = -Infinity;
    for (const { time, value } of this.#readings) {
      if (time - previous > GAP_MS) runs.push([]);
      runs.at(-1)?.push([100 - (100 * (now - time)) / SPAN_MS, 100 - (100 * value) / top]);
      previous = time;
    }
    this.#draw(".line", runs.map((run) => `M${run.join("L")}`));
    this.#draw(".area", runs.map((run) => `M${run[0]?.[0]},100L${run.join("L")}V100Z`));
    this.#draw(".dots", runs.map((run) => `M${run.at(-1)}h0`));

    const latest = detail === null ? undefined : this.#readings.at(-1);
    write(find("strong", HTMLElement, this.#figure), latest ? this.#format(latest.value) : "–");
    write(find(".top", HTMLElement, this.#figure), this.#format(top));
    write(find(".detail", HTMLElement, this.#figure), detail ?? "no metrics");
  }

  /**
   * @param {string} selector
   * @param {string[]} shapes
   */
  #draw(selector, shapes) {
    find(selector, SVGPathElement, this.#figure).setAttribute("d", shapes.join(""));
  }
}

/**
 * To 1, 2 or 5 times a power of ten.
 * @param {number} value
 */
function roundUp(value) {
  const unit = 10 ** Math.floor(Math.log10(value));
  return unit * ([1, 2, 5].find((step) => step * unit >= value) ?? 10);
}
