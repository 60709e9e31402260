// Charts the whole server's streams and latency from its Prometheus metrics.

import { Chart } from "./chart.js";
import { delay } from "./format.js";

const PERIOD_MS = 1000;
/** Latency is a difference of two readings, so the first must come before the first request. */
const UNREADY_PERIOD_MS = 100;

/**
 * Each metric's value, summed over its labels.
 * @param {string} text
 */
function parse(text) {
  /** @type {Record<string, number>} */
  const values = {};
  for (const [, name = "", value] of text.matchAll(/^(voxhall_\w+)(?:\{.*\})? (\S+)/gm)) {
    values[name] = (values[name] ?? 0) + Number(value);
  }
  return {
    streams: values.voxhall_slots_used ?? 0,
    slots: values.voxhall_slots ?? 0,
    queued: values.voxhall_queued ?? 0,
    starts: values.voxhall_first_audio_seconds_count ?? 0,
    waited: values.voxhall_first_audio_seconds_sum ?? 0,
  };
}

/**
 * Runs for as long as the page is open, but asks nothing while it is hidden.
 * @param {import("./api.js").Api} api
 * @param {import("./connection.js").Connection} connection
 */
export async function monitor(api, connection) {
  const streams = new Chart("#streams-chart", String, 2);
  const latency = new Chart("#latency-chart", delay, 0.1);
  const read = () => api.metrics().then(parse, (error) => connection.suspect(error));
  let before;
  for (;;) {
    const { isReady } = connection;
    const now = isReady && !document.hidden ? await read() : undefined;
    if (now) {
      streams.advance(now.streams, `${now.slots} slots, ${now.queued} queued`);
      // The counters fall when the server restarts.
      const [starts, waited] = before ? [now.starts - before.starts, now.waited - before.waited] : [0, 0];
      latency.advance(starts > 0 && waited >= 0 ? waited / starts : null, "mean of all callers");
    } else {
      for (const chart of [streams, latency]) chart.advance(null, null);
    }
    before = now;
    await new Promise((resolve) => setTimeout(resolve, isReady ? PERIOD_MS : UNREADY_PERIOD_MS));
  }
}
