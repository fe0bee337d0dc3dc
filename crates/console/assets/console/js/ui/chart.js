// Line charts over time.

/**
 * @import { History, Samples } from "../types.js"
 * @import { View } from "../view.js"
 * @typedef {[time: number, value: number]} Point
 * @typedef {{ name: string, colour: string, points: Point[] }} Series
 * @typedef {(value: number) => string} Format
 */
import { h, patch, svg } from "../dom.js";
import { clock } from "../format.js";
import { card, muted, oneLine } from "./parts.js";

/** In milliseconds: the least and the most time that a chart spans. */
const [MIN_SPAN, MAX_SPAN] = [30_000, 3_600_000];
/** A line is broken where nothing was measured for this long. */
const GAP = 20_000;
/** The time between two of the broker's samples. */
const SAMPLE_INTERVAL = 10_000;

/** @param {number} index */
export const seriesColour = (index) => `var(--series-${index % 6})`;

/**
 * Round values from at most `low` to at least `high`.
 * @param {number} low
 * @param {number} high
 * @param {number} least The smallest step.
 */
function ticks(low, high, least) {
  const rough = Math.max((high - low) / 3, least) || Math.abs(high) / 10 || 1;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * ([1, 2, 5].find((it) => it * power >= rough) ?? 10);
  const first = Math.floor(low / step);
  // Figures near the limits of a float make nonsense of the above, and must not hang the page.
  const steps = Math.min(6, Math.max(2, Math.ceil(high / step) - first)) || 2;
  return Array.from({ length: steps + 1 }, (_, index) => (first + index) * step);
}

/**
 * @param {Format} format
 * @param {boolean} isMeter Its scale starts at zero, and its lines are filled and have gaps.
 */
export function lineChart(format, isMeter) {
  const [legend, plot, times] = [h("div", "legend"), h("div", "plot"), h("div", "times")];
  const element = h("figure", "chart", legend, plot, times);
  /** @type {Series[]} */
  let shown = [];
  /** Where the pointer is, from 0 to 1. */
  let pointer = NaN;

  function draw() {
    const all = shown.flatMap((it) => it.points);
    const bound = (/** @type {0 | 1} */ axis, /** @type {typeof Math.max} */ pick) =>
      all.reduce((best, point) => pick(best, point[axis]), all[0]?.[axis] ?? 0);
    const end = bound(0, Math.max) || Date.now();
    const span = Math.max(MIN_SPAN, end - (bound(0, Math.min) || end));
    const scale = ticks(isMeter ? 0 : bound(1, Math.min), bound(1, Math.max), isMeter ? 1 : 0);
    const [low = 0, high = 1] = [scale[0], scale.at(-1)];
    const x = (/** @type {number} */ time) => (100 * (1 - (end - time) / span)).toFixed(2);
    const y = (/** @type {number} */ value) => ((100 * (high - value)) / (high - low)).toFixed(2);
    const moment = Number.isNaN(pointer) ? end : end - span * (1 - pointer);

    const lines = shown.map(({ colour, points }) => {
      const runs = isMeter ? unbroken(points) : [points];
      const line = (/** @type {Point[]} */ run) => run.map(([t, v]) => `${x(t)} ${y(v)}`).join("L");
      const area = (/** @type {Point[]} */ run) => `M${line(run)}V100H${x(run[0]?.[0] ?? end)}z`;
      return svg(
        "g",
        { style: `--colour: ${colour}` },
        isMeter && svg("path", { class: "area", d: runs.map(area).join("") }),
        svg("path", { class: "line", d: runs.map((run) => `M${line(run)}`).join("") }),
      );
    });
    const marked = shown.map((it) => ({ ...it, point: it.points.findLast(([t]) => t <= moment) }));
    const dots = marked.map(({ colour, point }) => {
      const place = point && `left: ${x(point[0])}%; top: ${y(point[1])}%`;
      return place && h("i", { class: "dot", style: `--colour: ${colour}; ${place}` });
    });
    const rules = scale.map((it) =>
      h("div", { class: "rule", style: `top: ${y(it)}%` }, h("span", "", format(it))),
    );
    const widest = Math.max(...scale.map((it) => format(it).length));
    element.style.setProperty("--label-length", String(widest));
    const frame = { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": "true" };
    const cursor =
      pointer >= 0 &&
      h("div", { class: "cursor", style: `left: ${x(moment)}%` }, h("span", "", clock(moment)));
    patch(plot, rules, svg("svg", frame, lines), dots, cursor);
    patch(
      times,
      [1, 0.5, 0].map((share) => h("span", "", clock(end - span * share))),
    );
    patch(
      legend,
      marked.map(({ name, colour, point }) =>
        h(
          "span",
          { style: `--colour: ${colour}` },
          oneLine(name),
          h("b", "", point ? format(point[1]) : "–"),
        ),
      ),
    );
  }

  plot.onpointermove = plot.onpointerleave = (event) => {
    const { left, width } = plot.getBoundingClientRect();
    const share = Math.min(1, Math.max(0, (event.clientX - left) / width));
    pointer = event.type === "pointerleave" ? NaN : share;
    draw();
  };
  return {
    element,
    /** @param {Series[]} series Each with a point at least. */
    show(series) {
      shown = series;
      draw();
    },
  };
}

/** @param {Point[]} points */
function unbroken(points) {
  /** @type {Point[][]} */
  const runs = [];
  points.forEach((point, index) => {
    if (point[0] - (points[index - 1]?.[0] ?? 0) > GAP) runs.push([]);
    runs.at(-1)?.push(point);
  });
  return runs;
}

/**
 * A card with a chart of figures that are measured again and again.
 * @param {string} title
 * @param {Format} format
 * @param {(name: string, index: number) => string} colourOf
 */
export function meter(title, format, colourOf = (_, index) => seriesColour(index)) {
  const [chart, note] = [lineChart(format, true), muted("")];
  /** @type {{ time: number, figures: Record<string, number> }[]} */
  let measured = [];

  function draw() {
    const names = Object.keys(measured.at(-1)?.figures ?? {});
    /** @returns {Point[]} */
    const pointsOf = (/** @type {string} */ name) =>
      measured.map(({ time, figures }) => [time, figures[name] ?? 0]);
    chart.show(
      names.map((name, index) => ({ name, colour: colourOf(name, index), points: pointsOf(name) })),
    );
  }

  draw();
  return {
    element: card(title, note, chart.element),
    /** @param {Record<string, number>} figures */
    add(figures, remark = "") {
      const time = Date.now();
      measured = [...measured.filter((it) => time - it.time < MAX_SPAN), { time, figures }];
      patch(note, remark);
      draw();
    },
    /**
     * Puts the broker's samples in the place of all that was measured before the last of them.
     * @param {Samples | undefined} samples
     * @param {(sample: Record<string, number>) => Record<string, number | undefined>} pick
     */
    fill(samples = {}, pick) {
      const last = Math.max(0, ...Object.keys(samples).map(Number));
      // The last sample is of now, whatever the broker's clock says.
      const age = Date.now() - last;
      const shift = age - Math.min(SAMPLE_INTERVAL, Math.max(0, age));
      const earlier = Object.entries(samples).map(([time, sample]) => {
        const figures = Object.entries(pick(sample)).map(([name, value]) => [name, value ?? 0]);
        return { time: Number(time) + shift, figures: Object.fromEntries(figures) };
      });
      if (earlier.length === 0) return;
      measured = [...earlier, ...measured.filter((it) => it.time > last + shift)];
      draw();
    },
  };
}

/**
 * Fetches an object's last hour, and again after the page has been hidden.
 * @param {View} view
 * @param {string[]} path The object's, in the API.
 * @param {(history: History) => void} use
 */
export function withHistory(view, path, use) {
  // The page's own requests report whatever makes this one fail.
  const load = () => document.hidden || view.get(["history", ...path]).then(use, () => {});
  document.addEventListener("visibilitychange", load, { signal: view.signal });
  load();
}
