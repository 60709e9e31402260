// The text, and the highlight on the word being spoken.

import { find, write } from "./dom.js";

const EXAMPLES = {
  Welcome:
    "Welcome to Voxhall. Type anything here, and you will hear it begin while the rest is still being made. " +
    "Each word lights up as it is spoken, so you can follow along.",
  Story:
    'The lighthouse had been dark for years. <break time="700ms"/> Then, one night in November, ' +
    "somebody climbed the stairs and lit the lamp.",
  Numbers: "Dr. Vale's train leaves at 7:05 PM on 2027-03-09. The fare is $42.50, and it will be -4°C when she arrives.",
};

export class Editor {
  #area = find("#text", HTMLTextAreaElement);
  #mirror = find("#mirror", HTMLElement);
  #sheet = find("#sheet", HTMLElement);
  /** @type {import("./take.js").Cue | undefined} */
  #marked;
  /** @type {{ from: number, block: HTMLElement }[]} A block each, so that a highlight lays out only its own line. */
  #lines = [];

  constructor() {
    for (const [name, text] of Object.entries(EXAMPLES)) {
      const button = Object.assign(document.createElement("button"), { type: "button", textContent: name });
      button.addEventListener("click", () => this.#replace(text));
      find("#examples", HTMLElement).append(button);
    }
    this.#area.addEventListener("input", () => this.#reflect());
    this.#replace(this.text || EXAMPLES.Welcome);
  }

  get text() {
    return this.#area.value;
  }

  focus() {
    this.#area.focus();
  }

  /** @param {import("./take.js").Cue | undefined} cue */
  highlight(cue) {
    if (cue === this.#marked) return;
    this.#marked = cue;
    const old = this.#mirror.querySelector("mark")?.parentElement;
    old?.replaceChildren(old.textContent);
    const line = cue && this.#lines.findLast(({ from }) => from <= cue.from);
    if (!cue || !line) return;
    const [text, from, to] = [line.block.textContent, cue.from - line.from, cue.to - line.from];
    const mark = Object.assign(document.createElement("mark"), { textContent: text.slice(from, to) });
    line.block.replaceChildren(text.slice(0, from), mark, text.slice(to));
    // Unlike scrollIntoView, this never moves the page.
    const top = mark.offsetTop - this.#sheet.scrollTop;
    if (top < 0 || top + mark.offsetHeight > this.#sheet.clientHeight) {
      this.#sheet.scrollTop = mark.offsetTop - this.#sheet.clientHeight / 4;
    }
  }

  /** @param {string} text */
  #replace(text) {
    this.#area.value = text;
    this.#reflect();
  }

  #reflect() {
    this.#marked = undefined;
    this.#mirror.replaceChildren();
    let next = 0;
    this.#lines = this.text.split("\n").map((textContent) => {
      const from = next;
      next += textContent.length + 1;
      return { from, block: this.#mirror.appendChild(Object.assign(document.createElement("div"), { textContent })) };
    });
    const count = [...this.text].length;
    write(find("#count", HTMLElement), `${count.toLocaleString("en")} character${count === 1 ? "" : "s"}`);
  }
}
