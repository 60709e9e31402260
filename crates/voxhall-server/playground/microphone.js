// Opens the microphone, and records clips from it.

import { tell, write } from "./dom.js";
import { clock, sentence } from "./format.js";

/** @param {MediaTrackConstraints} audio */
export async function openMicrophone(audio) {
  if (!navigator.mediaDevices) throw new Error("browsers record only over HTTPS or on localhost");
  return navigator.mediaDevices.getUserMedia({ audio }).catch((/** @type {Error} */ error) => {
    throw new Error(error.name === "NotAllowedError" ? "this page may not use the microphone" : "no microphone is available");
  });
}

/** A button that starts and stops a recording, and shows its length. */
export class Recorder {
  mostSeconds = 0;
  /** @type {AbortController | null} */
  #recording = null;

  /**
   * @param {HTMLButtonElement} button
   * @param {HTMLElement} errorLine
   * @param {() => void} onStart
   * @param {(clip: Blob) => void} onClip
   */
  constructor(button, errorLine, onStart, onClip) {
    button.addEventListener("click", async () => {
      if (this.#recording) return this.stop();
      this.#recording = new AbortController();
      onStart();
      button.classList.add("recording");
      write(errorLine, "");
      const show = (/** @type {number} */ seconds) => write(button, `Stop ${clock(seconds)}`);
      const clip = await record(this.#recording.signal, this.mostSeconds, show).catch((error) => tell(errorLine, sentence(error)));
      this.#recording = null;
      button.classList.remove("recording");
      write(button, "Record");
      if (clip) onClip(clip);
    });
  }

  get isRecording() {
    return this.#recording !== null;
  }

  stop() {
    this.#recording?.abort();
  }
}

/**
 * Records until the signal or the limit, and then lets go of the microphone.
 * @param {AbortSignal} signal
 * @param {number} mostSeconds
 * @param {(seconds: number) => void} onTick
 * @returns {Promise<Blob | null>} Null if the signal came before the permission.
 */
async function record(signal, mostSeconds, onTick) {
  // The filters meant for calls would become part of the cloned voice.
  const stream = await openMicrophone({ echoCancellation: false, noiseSuppression: false }).catch((/** @type {Error} */ error) => {
    throw new Error(`${error.message}; choose a file instead`);
  });
  let timer = 0;
  try {
    if (signal.aborted) return null;
    const recorder = new MediaRecorder(stream);
    const started = performance.now();
    signal.addEventListener("abort", () => recorder.stop());
    timer = setInterval(() => {
      const seconds = (performance.now() - started) / 1000;
      if (seconds < mostSeconds) onTick(seconds);
      else recorder.stop();
    }, 200);
    recorder.start();
    onTick(0);
    return await new Promise((resolve) => (recorder.ondataavailable = (event) => resolve(event.data)));
  } finally {
    clearInterval(timer);
    for (const track of stream.getTracks()) track.stop();
  }
}
