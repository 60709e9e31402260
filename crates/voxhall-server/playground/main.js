// Joins the parts of the page, and runs a request from the button to its last event.

import { Api } from "./api.js";
import { Cloning } from "./cloning.js";
import { Connection } from "./connection.js";
import { copyAsCurl, hideCurl } from "./curl.js";
import { Deck } from "./deck.js";
import { find, tell, write } from "./dom.js";
import { Editor } from "./editor.js";
import { sentence } from "./format.js";
import { monitor } from "./monitor.js";
import { Settings, seedField } from "./settings.js";
import { keepLarge, recallLarge } from "./storage.js";
import { LONGEST_HOURS, Take } from "./take.js";
import { Talk } from "./talk.js";
import { Transcribe } from "./transcribe.js";
import { VoiceList } from "./voices.js";

const speakButton = find("#speak", HTMLButtonElement);
const stopButton = find("#stop", HTMLButtonElement);
const copyButton = find("#copy", HTMLButtonElement);
const errorLine = find("#error", HTMLElement);
const noticeLine = find("#notice", HTMLElement);
const progressLine = find("#progress", HTMLElement);

const api = new Api();
const editor = new Editor();
const settings = new Settings();
let request = new AbortController();

const deck = new Deck((cue, isBusy) => {
  // Once the text is edited, the take's spans no longer fit it.
  editor.highlight(deck.take.speech.input === editor.text ? cue : undefined);
  if (!isBusy && document.activeElement === stopButton) speakButton.focus();
  stopButton.disabled = !isBusy;
});

const talk = new Talk(api, () => {
  stop();
  return settings.speech("");
});

const transcribe = new Transcribe(api, () => deck.pause());

const voices = new VoiceList(api, {
  cloner: () => settings.cloner?.id,
  onPlay: () => deck.pause(),
  onChange: () => connection.refresh(),
});

const connection = new Connection(api, (catalog) => {
  talk.offer(catalog?.chat_model);
  settings.offer(catalog);
  speakButton.disabled = copyButton.disabled = !catalog?.models.length;
  if (!catalog) return;
  voices.offer(catalog.stored_voices);
  transcribe.offer(catalog.recogniser);
  if (document.activeElement?.closest("#key-form[hidden]")) editor.focus();
});

const cloning = new Cloning(
  async (name, clip, transcript, replace) => {
    const voice = await api.addVoice(name, clip, transcript, replace).catch((error) => {
      connection.suspect(error);
      throw error;
    });
    await connection.refresh();
    settings.chooseCloned(voice.name);
    return [`Saved the voice “${voice.name}”.`, ...voice.warnings.map(sentence)].join(" ");
  },
  (message) => voices.announce(message),
);

async function speak() {
  if (!connection.isReady) return;
  for (const line of [errorLine, noticeLine, progressLine]) write(line, "");
  if (!editor.text.trim()) {
    tell(errorLine, "Type some text first.");
    return editor.focus();
  }
  hideCurl();
  request.abort();
  const own = (request = new AbortController());
  const take = new Take(settings.speech(editor.text));
  deck.awaitTake();
  editor.follow();
  try {
    await receive(take, own.signal);
  } catch (error) {
    take.shortfall = own.signal.aborted ? "Stopped early" : "Broken off";
    if (!own.signal.aborted) {
      tell(errorLine, sentence(error));
      connection.suspect(error);
    }
  }
  own.abort();
  take.isOpen = false;
  if (deck.take === take) keepLarge("take", take.toStored());
  else if (request === own) deck.stop();
  deck.update();
}

/**
 * @param {Take} take
 * @param {AbortSignal} signal
 */
async function receive(take, signal) {
  const started = performance.now();
  for await (const event of api.speak(take.speech, settings.wantsTimes, signal)) {
    if (event.type === "seed") {
      take.seed = settings.model?.takes_vary ? event.seed : "";
    } else if (event.type === "speech.audio.delta") {
      take.firstAudioSeconds ||= (performance.now() - started) / 1000;
      take.addAudio(event.audio);
      if (deck.take === take) deck.update();
      else deck.load(take);
      if (take.isFull) throw new Error(`a page holds ${LONGEST_HOURS} hours of speech; \`voxhall say\` writes any length`);
    } else if (event.type === "speech.audio.words") {
      take.addWords(event.words);
    } else if (event.type === "speech.audio.done") {
      write(progressLine, `${take.seconds.toFixed(1)} seconds of speech are ready to download.`);
      if (!event.truncated) continue;
      take.shortfall = "Cut off";
      tell(noticeLine, "The model reached its length limit, so part of the speech is cut off.");
    }
  }
}

/** While the text and settings are those of the last take, it has that take's seed. */
function speechToCopy() {
  const [speech, { take }] = [settings.speech(editor.text), deck];
  const isSame = take.seed && JSON.stringify(speech) === JSON.stringify(take.speech);
  return isSame ? { ...speech, seed: seedField(take.seed) } : speech;
}

function stop() {
  if (!stopButton.disabled) write(progressLine, "Stopped.");
  request.abort();
  deck.stop();
}

speakButton.addEventListener("click", speak);
stopButton.addEventListener("click", stop);
find("#clone-open", HTMLElement).addEventListener("click", () => {
  deck.pause();
  if (settings.cloner) cloning.open(settings.cloner);
});
copyButton.addEventListener("click", async () => {
  if (await copyAsCurl(speechToCopy(), api.key !== "")) write(progressLine, "Copied the command.");
  else write(noticeLine, "The browser keeps this page from the clipboard. The command is selected below, for you to copy.");
});
document.addEventListener("keydown", (event) => {
  if (event.isComposing || event.repeat) return;
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) {
    event.preventDefault();
    if (cloning.isOpen) cloning.submit();
    else speak();
  } else if (event.key === "Escape" && !cloning.isOpen) {
    stop();
  }
});
if (/Mac|iPhone|iPad/.test(navigator.userAgent)) write(find("#shortcut", HTMLElement), "⌘ Enter");

recallLarge("take").then(async (stored) => {
  const take = stored && (await Take.fromStored(stored));
  if (take && stopButton.disabled && deck.take.length === 0) deck.load(take);
});
await connection.refresh();
monitor(api, connection);
