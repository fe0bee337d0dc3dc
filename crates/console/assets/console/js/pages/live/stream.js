// The broker's endless body of messages, which is opened again whenever it breaks.

/**
 * @import { Query } from "../../api.js"
 * @import { Sighting } from "../../types.js"
 * @typedef {object} Listener
 * @property {(seen: Sighting[], missed: number) => void} hear
 * @property {(state: "watching" | "lost" | Error) => void} change An error is the end.
 */
import { ApiError, lost, refused, request, url } from "../../api.js";
import { parseJson } from "../../json.js";
import { sleep } from "../../view.js";

/** In milliseconds. The broker writes a line every second, so this much silence is a lost line. */
const SILENCE = 8000;
const RETRY = 1000;

/**
 * @param {string} vhost
 * @param {Query} query
 * @param {AbortSignal} signal
 * @param {Listener} listener
 */
export async function watch(vhost, query, signal, listener) {
  while (!signal.aborted) {
    const attempt = new AbortController();
    try {
      await read(
        url(["live", vhost], query),
        AbortSignal.any([signal, attempt.signal]),
        attempt,
        listener,
      );
    } catch (error) {
      if (error instanceof ApiError && error.kind !== "lost") return listener.change(error);
    } finally {
      attempt.abort();
    }
    if (signal.aborted) return;
    lost();
    listener.change("lost");
    await sleep(RETRY, signal);
  }
}

/**
 * @param {string} address
 * @param {AbortSignal} signal
 * @param {AbortController} attempt
 * @param {Listener} listener
 */
async function read(address, signal, attempt, listener) {
  /**
   * @template T
   * @param {Promise<T>} promise
   */
  function inTime(promise) {
    const timer = setTimeout(() => attempt.abort(), SILENCE);
    return promise.finally(() => clearTimeout(timer));
  }

  const { body } = await inTime(request(address, { signal }));
  const reader = body?.pipeThrough(new TextDecoderStream()).getReader();
  listener.change("watching");
  for (let rest = ""; reader;) {
    const { done, value } = await inTime(reader.read());
    if (done) return;
    const lines = (rest + value).split("\n");
    rest = lines.pop() ?? "";
    const items = lines.map((line) => parseJson(line));
    const missed = items.reduce((sum, it) => sum + (it.dropped ?? 0), 0);
    listener.hear(
      items.filter((it) => "payload" in it),
      missed,
    );
    const end = items.find((it) => "error" in it);
    if (end) throw refused(end);
  }
}
