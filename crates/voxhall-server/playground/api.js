// Requests to the server. Addresses are relative, so the page also works under a proxy's prefix.

/**
 * @typedef {{ name: string, description: string | null, language: string | null }} Voice
 * @typedef {{ name: string, transcript: string | null }} StoredVoice
 * @typedef {object} Model
 * @property {string} id
 * @property {boolean} loaded
 * @property {boolean} clones
 * @property {boolean} blends_voices
 * @property {boolean} takes_vary
 * @property {boolean} follows_instructions
 * @property {boolean} times_words
 * @property {number} longest_reference In seconds.
 * @property {string | null} default_voice
 * @property {Voice[]} voices
 *
 * @typedef {object} Catalog
 * @property {Model[]} models
 * @property {StoredVoice[]} stored_voices
 * @property {string | null} chat_model
 * @property {string | null} recogniser
 * @property {boolean} can_align
 * @property {boolean} needs_key
 *
 * @typedef {object} Speech
 * @property {string} model
 * @property {string} input
 * @property {string} [voice]
 * @property {number} [speed]
 * @property {string} [instructions]
 * @property {number | string} [seed]
 *
 * @typedef {{ start: number, end: number, span: [number, number] }} Word The span counts code points.
 * @typedef {{ type: "seed", seed: string }
 *   | { type: "speech.audio.delta", audio: string }
 *   | { type: "speech.audio.words", words: Word[] }
 *   | { type: "speech.audio.done", truncated: boolean }
 *   | { type: "speech.audio.error", error: { message: string } }} SpeechEvent
 */

export const SPEECH_PATH = "v1/audio/speech";
export const SAMPLE_RATE = 24_000;
const JSON_HEADERS = { "Content-Type": "application/json" };
const POLL_TIMEOUT_MS = 5000;

export class ApiError extends Error {
  /**
   * @param {number} status 0 if there was no answer.
   * @param {string} message
   */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export class Api {
  /** Kept in memory only. */
  key = "";

  /** @returns {Promise<Catalog>} */
  async catalog() {
    return (await this.#send("playground/catalog.json", { signal: AbortSignal.timeout(POLL_TIMEOUT_MS) })).json();
  }

  /**
   * A browser cannot give a WebSocket a header, so the key goes in the query.
   * @param {string} path
   */
  socketUrl(path) {
    const url = new URL(path, document.baseURI);
    url.protocol = url.protocol.replace("http", "ws");
    if (this.key) url.search = `api_key=${encodeURIComponent(this.key)}`;
    return url;
  }

  async metrics() {
    return (await this.#send("metrics", { signal: AbortSignal.timeout(POLL_TIMEOUT_MS) })).text();
  }

  /**
   * @param {string} name
   * @param {Blob} clip
   * @param {string} transcript May be empty.
   * @param {boolean} replace Without it, a name that is taken gets status 409.
   * @returns {Promise<{ name: string, warnings: string[] }>}
   */
  async addVoice(name, clip, transcript, replace) {
    const body = new FormData();
    body.set("name", name);
    body.set("replace", String(replace));
    body.set("audio_sample", clip, "clip");
    if (transcript) body.set("ref_text", transcript);
    return (await this.#send("v1/audio/voices", { method: "POST", body })).json();
  }

  /** @param {string} name */
  async deleteVoice(name) {
    await this.#send(`v1/audio/voices/${encodeURIComponent(name)}`, { method: "DELETE" });
  }

  /**
   * @param {Speech} speech
   * @param {AbortSignal} signal
   */
  async speakWhole(speech, signal) {
    const body = JSON.stringify({ ...speech, response_format: "wav", stream: false });
    return (await this.#send(SPEECH_PATH, { method: "POST", headers: JSON_HEADERS, body, signal })).blob();
  }

  /**
   * @param {Blob} recording
   * @param {string} format
   * @param {AbortSignal} signal
   */
  async transcribe(recording, format, signal) {
    const body = new FormData();
    body.set("response_format", format);
    body.set("file", recording, "recording");
    return (await this.#send("v1/audio/transcriptions", { method: "POST", body, signal })).text();
  }

  /**
   * Yields the seed, and then events up to and including the one that says "done", or else throws.
   * @param {Speech} speech
   * @param {boolean} timestamps
   * @param {AbortSignal} signal
   * @returns {AsyncGenerator<SpeechEvent>}
   */
  async *speak(speech, timestamps, signal) {
    const fields = { ...speech, timestamps, stream_format: "sse", response_format: "pcm", sample_rate: SAMPLE_RATE };
    const reply = await this.#send(SPEECH_PATH, { method: "POST", headers: JSON_HEADERS, body: JSON.stringify(fields), signal });
    yield { type: "seed", seed: reply.headers.get("X-Voxhall-Seed") ?? "" };
    for await (const line of lines(reply)) {
      signal.throwIfAborted();
      if (!line.startsWith("data:")) continue;
      /** @type {SpeechEvent} */
      const event = JSON.parse(line.slice("data:".length));
      if (event.type === "speech.audio.error") throw new ApiError(500, event.error.message);
      yield event;
      if (event.type === "speech.audio.done") return;
    }
    throw new ApiError(0, "the connection was lost before the speech ended");
  }

  /**
   * @param {string} path
   * @param {RequestInit} options
   */
  async #send(path, options) {
    const headers = new Headers(options.headers);
    if (this.key) headers.set("Authorization", `Bearer ${this.key}`);
    const reply = await fetch(path, { ...options, headers, cache: "no-store" }).catch(() => {
      throw new ApiError(0, "the server cannot be reached");
    });
    if (reply.ok) return reply;
    // A proxy's refusal may not be JSON.
    const body = await reply.json().catch(() => null);
    throw new ApiError(reply.status, body?.message ?? `the server answered with status ${reply.status}`);
  }
}

/**
 * The whole lines of a body, until it ends or breaks.
 * @param {Response} reply
 */
async function* lines(reply) {
  // Piping through a decoder would lose its queue, and so the last event, when the body breaks.
  const reader = reply.body?.getReader();
  const decoder = new TextDecoder();
  let rest = "";
  for (;;) {
    const chunk = await reader?.read().catch(() => null);
    if (!chunk?.value) return;
    const found = decoder.decode(chunk.value, { stream: true }).split("\n");
    found[0] = rest + found[0];
    rest = found.pop() ?? "";
    yield* found;
  }
}
