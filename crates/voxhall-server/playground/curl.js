// A request as a command for a POSIX shell.

import { SPEECH_PATH } from "./api.js";
import { find, write } from "./dom.js";

const CONFIRMATION_MS = 1500;

/** @param {string} text */
function quote(text) {
  return `'${text.replaceAll("'", "'\\''")}'`;
}

/**
 * It asks for a whole WAV file, which states its length, and is of more use in a shell than the page's events.
 * @param {import("./api.js").Speech} speech
 * @param {boolean} needsKey The command then reads it from the environment.
 */
function command(speech, needsKey) {
  return [
    `curl ${quote(new URL(SPEECH_PATH, document.baseURI).href)}`,
    ...(needsKey ? ['-H "Authorization: Bearer $VOXHALL_API_KEY"'] : []),
    "-H 'Content-Type: application/json'",
    `-d ${quote(JSON.stringify({ ...speech, response_format: "wav", stream: false }))}`,
    "--fail -o speech.wav",
  ].join(" \\\n  ");
}

/**
 * Also shows the command, since a page served over plain HTTP has no clipboard.
 * @param {import("./api.js").Speech} speech
 * @param {boolean} needsKey
 * @returns {Promise<boolean>} Whether it was copied. If not, it is left selected.
 */
export async function copyAsCurl(speech, needsKey) {
  const [shown, button] = [find("#command", HTMLElement), find("#copy", HTMLElement)];
  const text = command(speech, needsKey);
  write(shown, text);
  shown.hidden = false;
  try {
    await navigator.clipboard.writeText(text);
  } catch {
    shown.focus();
    getSelection()?.selectAllChildren(shown);
    return false;
  }
  write(button, "Copied");
  setTimeout(() => write(button, "Copy as curl"), CONFIRMATION_MS);
  return true;
}

export function hideCurl() {
  find("#command", HTMLElement).hidden = true;
}
