// STOMP over a WebSocket. A frame is a command, header lines, a blank line, a body and a NUL.
// For reconnecting, heartbeats and binary bodies, use a library such as @stomp/stompjs.

import { pretend, show } from "./dashboard.js";
import { say, whenAsked } from "./page.js";

/**
 * @param {string} command
 * @param {Record<string, string>} headers
 */
function encode(command, headers, body = "") {
  const lines = Object.entries(headers).map(([name, value]) => `${name}:${value}\n`);
  return `${command}\n${lines.join("")}\n${body}\0`;
}

/** @param {string} value A header's, in which STOMP 1.2 escapes what would end or split its line. */
function unescape(value) {
  /** @type {Record<string, string>} */
  const escaped = { c: ":", n: "\n", r: "\r" };
  return value.replace(/\\(.)/g, (_, letter) => escaped[letter] ?? letter);
}

/** @param {string} frame The broker sends one to each WebSocket message. */
function decode(frame) {
  const blank = frame.indexOf("\n\n");
  const [command, ...lines] = frame.slice(0, blank).split("\n");
  // Of a repeated header the first counts.
  const headers = Object.fromEntries(
    lines.reverse().map((line) => line.split(/:(.*)/, 2).map(unescape)),
  );
  return { command, headers, body: frame.slice(blank + 2, frame.lastIndexOf("\0")) };
}

const address = (/** @type {number} */ port) => `ws://${location.hostname}:${port}/ws`;

whenAsked("http/web-stomp", address, ({ url, username, password }, signal) => {
  const socket = new WebSocket(url, "v12.stomp");
  let farewell = "The connection is closed.";
  socket.binaryType = "arraybuffer";
  socket.onopen = () =>
    socket.send(
      encode("CONNECT", { "accept-version": "1.2", login: username, passcode: password }),
    );
  socket.onclose = () => signal.aborted || say(farewell);
  signal.onabort = () => socket.close();

  socket.onmessage = ({ data }) => {
    const { command, headers, body } = decode(
      typeof data === "string" ? data : new TextDecoder().decode(data),
    );
    if (command === "CONNECTED") {
      // `#` stands for any number of words.
      socket.send(
        encode("SUBSCRIBE", {
          id: "sensors",
          destination: "/topic/sensor.#",
          receipt: "subscribed",
        }),
      );
      pretend(socket, (destination, text) => socket.send(encode("SEND", { destination }, text)));
    }
    if (command === "RECEIPT") say("Connected. Readings show as they come.");
    // A destination is encoded as the path of a URL is.
    if (command === "MESSAGE") show(decodeURIComponent(headers.destination), body);
    if (command === "ERROR") say((farewell = `${headers.message}: ${body}`));
  };
});
