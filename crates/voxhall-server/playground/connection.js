// Follows the server: waits while it loads or is away, and asks for a key if it wants one.

import { ApiError } from "./api.js";
import { find, write } from "./dom.js";
import { sentence } from "./format.js";

const RETRY_MS = 1500;
const POLL_MS = 2000;
const LABELS = { ready: "Ready", loading: "Loading", locked: "Key needed", offline: "Offline" };

export class Connection {
  isReady = false;
  #api;
  #onChange;
  #attempt = 0;
  #state = find("#state", HTMLElement);
  #waiting = find("#waiting", HTMLElement);
  #form = find("#key-form", HTMLFormElement);
  #key = find("#key", HTMLInputElement);
  #hint = find("#key-hint", HTMLElement);
  #change = find("#key-change", HTMLButtonElement);

  /**
   * @param {import("./api.js").Api} api
   * @param {(catalog: import("./api.js").Catalog | null) => void} onChange Gets null while nothing can be spoken.
   */
  constructor(api, onChange) {
    this.#api = api;
    this.#onChange = onChange;
    this.#form.addEventListener("submit", (event) => {
      event.preventDefault();
      api.key = this.#key.value.trim();
      write(this.#hint, "Checking the key…");
      this.#change.ariaExpanded = "false";
      this.refresh();
    });
    this.#change.addEventListener("click", () => {
      this.#form.hidden = !this.#form.hidden;
      this.#change.ariaExpanded = String(!this.#form.hidden);
      write(this.#hint, "Each key has its own voices.");
      this.#key.focus();
    });
  }

  /** Fetches the models, and goes on doing so in the background, unless a key is needed. */
  async refresh() {
    const attempt = ++this.#attempt;
    const outcome = await this.#api.catalog().catch((/** @type {Error} */ error) => error);
    if (attempt !== this.#attempt) return;
    if (!(outcome instanceof Error)) {
      this.#show("ready");
      this.#change.hidden = !outcome.needs_key;
      if (this.#form.hidden) this.#key.value = "";
      this.#refreshLater(attempt, POLL_MS);
    } else if (outcome instanceof ApiError && outcome.status === 401) {
      this.#show("locked");
      this.#change.hidden = true;
      const request = "This server needs a key. The page forgets it when you leave.";
      write(this.#hint, this.#api.key ? "The server did not accept that key." : request);
      this.#key.focus();
      this.#key.select();
    } else {
      const isLoading = outcome instanceof ApiError && outcome.status === 503;
      this.#show(isLoading ? "loading" : "offline", `${sentence(outcome)} This page will go on when it is ready.`);
      this.#refreshLater(attempt, RETRY_MS);
    }
    this.#onChange(outcome instanceof Error ? null : outcome);
  }

  /**
   * A hidden page has no frames, and so asks nothing.
   * @param {number} attempt
   * @param {number} milliseconds
   */
  #refreshLater(attempt, milliseconds) {
    setTimeout(() => requestAnimationFrame(() => attempt === this.#attempt && this.refresh()), milliseconds);
  }

  /**
   * Looks again if another request's failure may mean that the server has gone, restarted or changed its keys.
   * @param {unknown} error
   */
  suspect(error) {
    if (this.isReady && error instanceof ApiError && [0, 401, 502, 503].includes(error.status)) this.refresh();
  }

  /**
   * @param {keyof typeof LABELS} state
   * @param {string} [reason]
   */
  #show(state, reason = "") {
    this.isReady = state === "ready";
    this.#state.dataset.state = state;
    write(this.#state, LABELS[state]);
    write(this.#waiting, reason);
    this.#waiting.hidden = !reason;
    this.#form.hidden = state !== "locked" && this.#change.ariaExpanded !== "true";
  }
}
