// Line drawings on a grid of 20.

import { svg } from "../dom.js";

const RING = "M2.5 10a7.5 7.5 0 1 0 15 0a7.5 7.5 0 1 0-15 0";

const PATHS = {
  overview: "M3 3h6v8H3zM12 3h5v4h-5zM12 10h5v7h-5zM3 14h6v3H3z",
  live: "M2 10h3l2.5-6 5 12 2.5-6h3",
  route: "M3 14h4v3H3zM13 3h4v3h-4zM7 15.5h6a2.75 2.75 0 0 0 0-5.5H7a2.75 2.75 0 0 1 0-5.5h6",
  queue: "M2.5 5.5h15v9h-15zM7 8v4M10.5 8v4M14 8v4",
  exchange:
    "M2 10h5c4 0 3-5.5 7-5.5h3M7 10c4 0 3 5.5 7 5.5h3M15 2l2.5 2.5L15 7M15 13l2.5 2.5L15 18",
  plug: "M7.5 2v4M12.5 2v4M5 6h10v3.5a5 5 0 0 1-10 0zM10 14.5V18",
  device:
    "M5.5 5.5h9v9h-9zM8 2.5v3M12 2.5v3M8 14.5v3M12 14.5v3M2.5 8h3M2.5 12h3M14.5 8h3M14.5 12h3",
  cluster: "M7.5 2.5h5v4h-5zM2 13.5h5v4H2zM13 13.5h5v4h-5zM10 6.5V10M4.5 13.5V10h11v3.5",
  link: "M3 6.5h13M13 3.5l3 3-3 3M17 13.5H4M7 10.5l-3 3 3 3",
  pin: "M5 3h10v14l-5-3.5L5 17z",
  shield: "M10 2.5l6.5 2.5v5c0 3.5-2.5 6-6.5 7.5C6 16 3.5 13.5 3.5 10V5z",
  message: "M2.5 4.5h15v11h-15zM2.5 5.5l7.5 5.5 7.5-5.5",
  search: "M3 9a6 6 0 1 0 12 0A6 6 0 1 0 3 9M13.5 13.5l4 4",
  plus: "M10 4v12M4 10h12",
  close: "M5 5l10 10M15 5L5 15",
  trash: "M3.5 5.5h13M8 5.5V3h4v2.5M5 5.5L6 17h8l1-11.5",
  edit: "M3.5 16.5l.8-3.5 9.7-9.7 2.7 2.7L7 15.7z",
  copy: "M7 7h10v10H7zM13 4.5V3H3v10h1.5",
  send: "M17.5 2.5l-5 15-3.5-6.5-6.5-3.5zM17.5 2.5L9 11",
  undo: "M7 3.5L3 7.5l4 4M3 7.5h9.5a4.5 4.5 0 0 1 0 9H8",
  pause: "M7 4v12M13 4v12",
  play: "M6 3.5l10 6.5-10 6.5z",
  next: "M7.5 4.5L13 10l-5.5 5.5",
  previous: "M12.5 4.5L7 10l5.5 5.5",
  chart: "M3 3v14h14M6.5 12.5l3.5-4 2.5 2 4-5",
  theme: "M16.5 12A7 7 0 0 1 8 3.5a7 7 0 1 0 8.5 8.5z",
  key: "M3 13.5a3.5 3.5 0 1 0 7 0a3.5 3.5 0 1 0-7 0M9 11l8-8M14 6l2.5 2.5M11.8 8.2l1.7 1.7",
  exit: "M8 3H3.5v14H8M8 10h9M13.5 6.5L17 10l-3.5 3.5",
  good: `${RING}M6.8 10.3l2.2 2.2 4.2-4.7`,
  info: `${RING}M10 9.5v4M10 6.5v.1`,
  bad: `${RING}M7.5 7.5l5 5M12.5 7.5l-5 5`,
  warn: "M10 3l8 13.5H2zM10 8.5v3.5M10 14.2v.1",
};

/** @typedef {keyof typeof PATHS} IconName */

/** @param {IconName} name */
export function icon(name) {
  const attributes = { class: "icon", viewBox: "0 0 20 20", "aria-hidden": "true" };
  return svg("svg", attributes, svg("path", { d: PATHS[name] }));
}
