// Records one clip.

/**
 * Records until the signal or the limit, and then lets go of the microphone.
 * @param {AbortSignal} signal
 * @param {number} mostSeconds
 * @param {(seconds: number) => void} onTick
 * @returns {Promise<Blob | null>} Null if the signal came before the permission.
 */
export async function record(signal, mostSeconds, onTick) {
  if (!navigator.mediaDevices) throw new Error("browsers record only over HTTPS or on localhost; choose a file instead");
  // The filters meant for calls would become part of the cloned voice.
  const audio = { echoCancellation: false, noiseSuppression: false };
  const stream = await navigator.mediaDevices.getUserMedia({ audio }).catch((/** @type {Error} */ error) => {
    const cause = error.name === "NotAllowedError" ? "this page may not use the microphone" : "no microphone is available";
    throw new Error(`${cause}; choose a file instead`);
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
