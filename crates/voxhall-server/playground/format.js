// Figures and messages, as people read them.

/** @param {number} seconds */
export function delay(seconds) {
  return seconds < 1 ? `${Math.round(seconds * 1000)} ms` : `${Number(seconds.toFixed(2))} s`;
}

/** @param {number} seconds */
export function clock(seconds) {
  return `${Math.floor(seconds / 60)}:${String(Math.floor(seconds % 60)).padStart(2, "0")}`;
}

/**
 * The server's messages are clauses, with no capital and no full stop.
 * @param {unknown} problem An error or a message.
 */
export function sentence(problem) {
  const text = problem instanceof Error ? problem.message : String(problem);
  // A message may start with the name of a model or a field, which keeps its case.
  return text.replace(/^[a-z](?=[a-z]* )/, (letter) => letter.toUpperCase()) + (/[.!?]$/.test(text) ? "" : ".");
}
