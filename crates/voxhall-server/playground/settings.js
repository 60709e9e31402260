// The choice of model, voice and manner. It offers only what the chosen model can do.

import { find, write } from "./dom.js";
import { keep, recall } from "./storage.js";

export class Settings {
  /** @type {import("./api.js").Model[]} */
  #models = [];
  #canAlign = false;
  #fields = find("#settings", HTMLFieldSetElement);
  #model = find("#model", HTMLSelectElement);
  #voice = find("#voice", HTMLSelectElement);
  #blend = find("#blend", HTMLSelectElement);
  #share = find("#share", HTMLInputElement);
  #instructions = find("#instructions", HTMLTextAreaElement);
  #speed = find("#speed", HTMLInputElement);
  #seed = find("#seed", HTMLInputElement);
  #align = find("#align", HTMLInputElement);
  /** @type {Record<string, string>} By each control's id. A choice outlasts the absence of what it names. */
  #chosen = recall("settings") ?? {};

  constructor() {
    for (const control of [this.#share, this.#instructions, this.#speed, this.#seed]) {
      control.value = this.#chosen[control.id] ?? control.value;
    }
    this.#align.checked = this.#chosen.align === "true";
    for (const control of [this.#model, this.#voice, this.#blend, this.#share, this.#instructions, this.#speed, this.#seed]) {
      control.addEventListener("input", () => this.#choose({ [control.id]: control.value }));
    }
    this.#align.addEventListener("input", () => this.#choose({ align: String(this.#align.checked) }));
    this.#show();
  }

  get model() {
    return this.#models.find((model) => model.id === this.#model.value);
  }

  /** The chosen model if it clones, or else the first that does. */
  get cloner() {
    return this.model?.clones ? this.model : this.#models.find((model) => model.clones);
  }

  get wantsTimes() {
    return Boolean(this.model?.times_words) || (this.#canAlign && this.#align.checked);
  }

  /** @param {import("./api.js").Catalog | null} catalog */
  offer(catalog) {
    this.#fields.disabled = !catalog;
    if (!catalog) return;
    this.#models = catalog.models;
    this.#canAlign = catalog.can_align;
    this.#show();
  }

  /** @param {string} voice One of the person's own. */
  chooseCloned(voice) {
    if (this.cloner) this.#choose({ model: this.cloner.id, voice });
  }

  /**
   * Leaves out whatever is at its default.
   * @param {string} input
   * @returns {import("./api.js").Speech}
   */
  speech(input) {
    const [speed, share] = [this.#speed.valueAsNumber, this.#share.valueAsNumber];
    const blend = this.#blend.value && `${this.#voice.value}(${100 - share})+${this.#blend.value}(${share})`;
    return {
      model: this.#model.value,
      voice: blend || this.#voice.value || undefined,
      input,
      instructions: (this.model?.follows_instructions && this.#instructions.value.trim()) || undefined,
      speed: speed === 1 ? undefined : speed,
      seed: this.model?.takes_vary ? seedField(this.#seed.value.trim()) : undefined,
    };
  }

  /** @param {Record<string, string>} choices */
  #choose(choices) {
    keep("settings", Object.assign(this.#chosen, choices));
    this.#show();
  }

  #show() {
    write(find("#speed-value", HTMLElement), `${this.#speed.valueAsNumber.toFixed(2)}×`);
    write(find("#share-value", HTMLElement), `${this.#share.value}%`);
    fill(this.#model, this.#models.map(({ id, loaded }) => [id, loaded ? id : `${id} (on disk)`]), [this.#chosen.model]);
    const model = this.model;
    if (!model) return;
    write(find("#model-hint", HTMLElement), model.loaded ? "" : "It is loaded when it is first asked to speak.");

    /** @type {Choice[]} */
    const voices = model.voices.map(({ name, language }) => [name, language && model.voices.length > 1 ? `${name} (${language})` : name]);
    fill(this.#voice, voices.length > 0 ? voices : [["", "A random voice"]], [this.#chosen.voice, model.default_voice]);
    const others = voices.filter(([name]) => model.blends_voices && name !== this.#voice.value);
    fill(this.#blend, [["", "No other voice"], ...others], [this.#chosen.blend]);
    const voice = model.voices.find(({ name }) => name === this.#voice.value);
    write(find("#voice-hint", HTMLElement), voice?.description || (voice?.language ?? ""));

    const offered = {
      "#clone-open": this.cloner,
      "#blend-field": model.blends_voices,
      "#share-field": this.#blend.value,
      "#instructions-field": model.follows_instructions,
      "#seed-field": model.takes_vary,
      "#align-field": !model.times_words && this.#canAlign,
    };
    for (const [selector, isOffered] of Object.entries(offered)) find(selector, HTMLElement).hidden = !isOffered;
  }
}

/**
 * A longer seed would lose digits as a number. The server reads it from a string, or says what is wrong.
 * @param {string} seed
 */
export function seedField(seed) {
  return /^\d{1,15}$/.test(seed) ? Number(seed) : seed || undefined;
}

/** @typedef {[value: string, label: string]} Choice */

/**
 * Leaves an unchanged list alone, since it may be open.
 * @param {HTMLSelectElement} select
 * @param {Choice[]} choices
 * @param {(string | null | undefined)[]} wanted The first of these that it has is chosen.
 */
function fill(select, choices, wanted) {
  if (JSON.stringify([...select.options].map(({ value, textContent }) => [value, textContent])) !== JSON.stringify(choices)) {
    select.replaceChildren(...choices.map(([value, label]) => new Option(label, value)));
  }
  const index = wanted.map((value) => choices.findIndex(([own]) => own === value)).find((index) => index >= 0) ?? 0;
  if (select.selectedIndex !== index) select.selectedIndex = index;
}
