// The choice of model, voice and manner. It offers only what the chosen model can do.

import { find, write } from "./dom.js";

export class Settings {
  /** @type {import("./api.js").Model[]} */
  #models = [];
  #fields = find("#settings", HTMLFieldSetElement);
  #model = find("#model", HTMLSelectElement);
  #voice = find("#voice", HTMLSelectElement);
  #instructions = find("#instructions", HTMLTextAreaElement);
  #speed = find("#speed", HTMLInputElement);
  #seed = find("#seed", HTMLInputElement);
  #align = find("#align", HTMLInputElement);

  constructor() {
    this.#model.addEventListener("change", () => this.#showModel());
    this.#voice.addEventListener("change", () => this.#showVoice());
    this.#speed.addEventListener("input", () => this.#showSpeed());
    this.#showSpeed();
  }

  get model() {
    return this.#models.find((model) => model.id === this.#model.value);
  }

  get wantsTimes() {
    return Boolean(this.model?.times_words) || this.#align.checked;
  }

  /**
   * Keeps the present choices where they still exist.
   * @param {import("./api.js").Model[] | null} models
   */
  offer(models) {
    this.#fields.disabled = !models;
    if (!models || JSON.stringify(models) === JSON.stringify(this.#models)) return;
    this.#models = models;
    fill(this.#model, models.map((model) => model.id));
    this.#showModel();
  }

  /** @param {string} name */
  chooseVoice(name) {
    if (this.model?.voices.some((voice) => voice.name === name)) this.#voice.value = name;
    this.#showVoice();
  }

  /**
   * Leaves out whatever is at its default.
   * @param {string} input
   * @returns {import("./api.js").Speech}
   */
  speech(input) {
    const speed = this.#speed.valueAsNumber;
    const seed = this.#seed.value.trim();
    return {
      model: this.#model.value,
      voice: this.#voice.value || undefined,
      input,
      instructions: (this.model?.follows_instructions && this.#instructions.value.trim()) || undefined,
      speed: speed === 1 ? undefined : speed,
      // A longer seed would lose digits as a number. The server reads it from a string, or says what is wrong.
      seed: /^\d{1,15}$/.test(seed) ? Number(seed) : seed || undefined,
    };
  }

  #showModel() {
    const model = this.model;
    if (!model) return;
    fill(this.#voice, model.voices.map((voice) => voice.name), model.default_voice);
    if (model.voices.length === 0) this.#voice.add(new Option("A random voice", ""));
    find("#clone-open", HTMLElement).hidden = !model.clones;
    find("#instructions-field", HTMLElement).hidden = !model.follows_instructions;
    find("#align-field", HTMLElement).hidden = model.times_words;
    this.#showVoice();
  }

  #showVoice() {
    const voice = this.model?.voices.find(({ name }) => name === this.#voice.value);
    write(find("#voice-hint", HTMLElement), voice?.description ?? "");
  }

  #showSpeed() {
    write(find("#speed-value", HTMLElement), `${this.#speed.valueAsNumber.toFixed(2)}×`);
  }
}

/**
 * @param {HTMLSelectElement} select
 * @param {string[]} names
 * @param {string | null} [usual] What to choose if the present choice is gone.
 */
function fill(select, names, usual) {
  const chosen = names.includes(select.value) ? select.value : usual;
  select.replaceChildren(...names.map((name) => new Option(name, name, false, name === chosen)));
}
