// The text, and the highlight on the word being spoken.

import { create, find, write } from "./dom.js";
import { keep, recall } from "./storage.js";

const MOST_DRAFTS = 10;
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
  #draftButton = create("button", { type: "button", textContent: "Your draft" });
  /** @type {string[]} Those that examples have taken the place of, the latest last. */
  #drafts = recall("drafts") ?? [];
  /** Whether the view goes with the highlight. It does not while the person has scrolled away from that. */
  #isFollowing = true;
  /** @type {import("./take.js").Cue | undefined} */
  #marked;
  /** @type {{ from: number, block: HTMLElement }[]} A block each, so that a highlight lays out only its own line. */
  #lines = [];

  constructor() {
    for (const [name, text] of Object.entries(EXAMPLES)) {
      const button = create("button", { type: "button", textContent: name });
      button.addEventListener("click", () => this.#show(text, [...this.#drafts, ...this.#ownText]));
      find("#examples", HTMLElement).append(button);
    }
    find("#examples", HTMLElement).append(this.#draftButton);
    this.#draftButton.addEventListener("click", () => {
      this.#show(this.#drafts.at(-1) ?? "", [...this.#ownText, ...this.#drafts.slice(0, -1)]);
      this.focus();
    });
    this.#area.addEventListener("input", () => {
      keep("text", this.text);
      this.#reflect();
    });
    // Merely opening the page keeps nothing, since that would replace another tab's work.
    this.#area.value = recall("text") ?? EXAMPLES.Welcome;
    this.#reflect();
  }

  /** The text, in a list of one, unless it is blank or an example. */
  get #ownText() {
    return this.text.trim() && !Object.values(EXAMPLES).includes(this.text) ? [this.text] : [];
  }

  get text() {
    return this.#area.value;
  }

  focus() {
    this.#area.focus();
  }

  /** For a new take. */
  follow() {
    this.#isFollowing = true;
  }

  /** @param {import("./take.js").Cue | undefined} cue */
  highlight(cue) {
    if (cue === this.#marked) return;
    this.#marked = cue;
    const old = this.#mirror.querySelector("mark");
    if (old) this.#isFollowing = this.#isInView(old);
    old?.parentElement?.replaceChildren(old.parentElement.textContent);
    const line = cue && this.#lines.findLast(({ from }) => from <= cue.from);
    if (!cue || !line) return;
    const [text, from, to] = [line.block.textContent, cue.from - line.from, cue.to - line.from];
    const mark = create("mark", { textContent: text.slice(from, to) });
    line.block.replaceChildren(text.slice(0, from), mark, text.slice(to));
    // Unlike scrollIntoView, this never moves the page.
    if (this.#isFollowing && !this.#isInView(mark)) this.#sheet.scrollTop = mark.offsetTop - this.#sheet.clientHeight / 4;
  }

  /** @param {HTMLElement} mark */
  #isInView(mark) {
    const top = mark.offsetTop - this.#sheet.scrollTop;
    return top >= 0 && top + mark.offsetHeight <= this.#sheet.clientHeight;
  }

  /**
   * @param {string} text
   * @param {string[]} drafts
   */
  #show(text, drafts) {
    this.#drafts = drafts.slice(-MOST_DRAFTS);
    keep("drafts", this.#drafts);
    keep("text", text);
    this.#area.value = text;
    this.#reflect();
  }

  #reflect() {
    this.#draftButton.hidden = this.#drafts.length === 0;
    this.#marked = undefined;
    this.#mirror.replaceChildren();
    let next = 0;
    this.#lines = this.text.split("\n").map((textContent) => {
      const from = next;
      next += textContent.length + 1;
      return { from, block: this.#mirror.appendChild(create("div", { textContent })) };
    });
    const count = [...this.text].length;
    write(find("#count", HTMLElement), `${count.toLocaleString("en")} character${count === 1 ? "" : "s"}`);
  }
}
