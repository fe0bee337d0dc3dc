// Requests to the broker, and the page's half of the session.

/** @typedef {Record<string, string | number | boolean | undefined>} Query */
import { parseJson } from "./json.js";

const TOKEN = `ferrymq-token ${location.pathname}`;
/** In milliseconds, for an answer that only reads. */
const PATIENCE = 20_000;

/**
 * Tells of `lost` and `found`, for the connection. Of the session it tells `ended`, and `replaced`
 * when another tab has logged in or out.
 */
export const news = new EventTarget();

addEventListener(
  "storage",
  ({ key }) => key === TOKEN && news.dispatchEvent(new Event("replaced")),
);

export class ApiError extends Error {
  /**
   * @param {string} reason
   * @param {string} kind The API's name for it, or `lost` if the broker did not answer.
   * @param {number} status
   */
  constructor(reason, kind, status = 0) {
    super(reason);
    this.kind = kind;
    this.status = status;
  }
}

/** @param {unknown} error */
export const reasonOf = (error) => (error instanceof Error ? error.message : String(error));

export function lost() {
  news.dispatchEvent(new Event("lost"));
  return new ApiError("The broker does not answer.", "lost");
}

/**
 * @param {{ error: string, reason: string }} refusal
 * @param {number} [status]
 */
export function refused({ error, reason }, status) {
  if (error === "no_session") news.dispatchEvent(new Event("ended"));
  return new ApiError(reason, error, status);
}

/** @param {Query} query What is empty is left out. */
export function queryString(query) {
  const given = Object.entries(query).filter(([, value]) => value);
  const text = new URLSearchParams(given.map(([name, value]) => [name, String(value)])).toString();
  return text && `?${text}`;
}

/**
 * @param {string[]} path What follows `/api`.
 * @param {Query} query
 */
export function url(path, query = {}) {
  // A browser would resolve these, even when encoded, and the request would hit something else.
  const unfit = path.find((part) => ["", ".", ".."].includes(part));
  if (unfit !== undefined) throw new Error(`A browser cannot ask for the name “${unfit}”.`);
  return `api/${path.map(encodeURIComponent).join("/")}${queryString(query)}`;
}

/**
 * @param {string} address
 * @param {RequestInit} options
 */
export async function request(address, options = {}) {
  const token = localStorage.getItem(TOKEN);
  const headers = { "x-csrf-token": token ?? "none" };
  const response = await fetch(address, { ...options, headers }).catch((error) => {
    throw error.name === "AbortError" ? error : lost();
  });
  const isJson = response.headers.get("content-type") === "application/json";
  // A proxy's page for a broker that is down.
  if (!response.ok && !isJson) throw lost();
  news.dispatchEvent(new Event("found"));
  // The refusal of an earlier session says nothing of the present one.
  if (!response.ok && token !== localStorage.getItem(TOKEN))
    throw new ApiError("The login has changed.", "lost");
  if (!response.ok) throw refused(await response.json(), response.status);
  return response;
}

/**
 * @template T
 * @param {string[]} path
 * @param {Query} [query]
 * @param {AbortSignal} [signal]
 * @returns {Promise<T>}
 */
export async function get(path, query, signal) {
  const signals = [AbortSignal.timeout(PATIENCE), ...(signal ? [signal] : [])];
  const response = await request(url(path, query), { signal: AbortSignal.any(signals) });
  return parseJson(await response.text());
}

/**
 * @template T
 * @param {string[]} path
 * @returns {Promise<T | null>} Null if there is no such thing.
 */
export function find(path) {
  return get(path).catch((error) => {
    if (error instanceof ApiError && error.status === 404) return null;
    throw error;
  });
}

/**
 * @template T
 * @param {"PUT" | "POST" | "DELETE"} method
 * @param {string[]} path
 * @param {object} [body] A file goes as it is, and anything else as JSON.
 * @param {Query} [query]
 * @returns {Promise<T>}
 */
export async function send(method, path, body, query) {
  const content = body instanceof Blob ? body : JSON.stringify(body);
  const response = await request(url(path, query), { method, body: content });
  return parseJson((await response.text()) || "{}");
}

export const hasLoggedIn = () => localStorage.getItem(TOKEN) !== null;

/** @param {Record<string, string>} form With `username` and `password`. */
export async function logIn(form) {
  const response = await request("session", { method: "POST", body: new URLSearchParams(form) });
  localStorage.setItem(TOKEN, (await response.json()).token);
}

export async function logOut() {
  try {
    await request("session", { method: "DELETE" });
  } finally {
    localStorage.removeItem(TOKEN);
  }
}
