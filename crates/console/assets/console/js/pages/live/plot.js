// A number in the messages' bodies, over time, with a line for each topic.

/**
 * @import { Point } from "../../ui/chart.js"
 * @import { Entry } from "./recording.js"
 */
import { h, patch } from "../../dom.js";
import { count, precise } from "../../format.js";
import { lineChart, seriesColour } from "../../ui/chart.js";
import { optionList } from "../../ui/form.js";
import { card, muted } from "../../ui/parts.js";

const MAX_LINES = 6;
const MAX_FIELDS = 100;
/** Of one line, the newest. */
const MAX_POINTS = 1000;
/** In seconds. */
const YEAR = 365 * 86_400;

/**
 * By its name, or by being within a year of now in seconds, or in a thousandth of those, or finer.
 * @param {string} name
 * @param {number} value
 */
function looksLikeTime(name, value) {
  const isNow = (/** @type {number} */ perSecond) =>
    Math.abs(value / perSecond - Date.now() / 1000) < YEAR;
  return /(^|[._])(t|ts|time|timestamp|date|at)$/i.test(name) || [1, 1e3, 1e6, 1e9].some(isNow);
}

/** @param {(field: string) => void} choose */
export function plot(choose) {
  const select = h("select", { "aria-label": "Field to plot" });
  select.onchange = () => choose(select.value);
  const [chart, remark] = [lineChart(precise, false), h("span")];
  const element = card("Plot", [remark, select], chart.element);
  element.hidden = true;

  return {
    element,
    /**
     * @param {Entry[]} entries
     * @param {string | undefined} wanted Unless they have it, the field that most of them have,
     *   but no time if there is another.
     */
    show(entries, wanted) {
      /** @type {Map<string, number>} */
      const fields = new Map();
      entries.forEach((it) =>
        it.numbers.forEach((_, name) => fields.set(name, (fields.get(name) ?? 0) + 1)),
      );
      const common = [...fields]
        .sort(([, one], [, other]) => other - one)
        .slice(0, MAX_FIELDS)
        .map(([name]) => name);
      const isTime = (/** @type {string} */ name) =>
        looksLikeTime(name, entries.findLast((it) => it.numbers.has(name))?.numbers.get(name) ?? 0);
      const field =
        [wanted, select.value].find((it) => it && fields.has(it)) ??
        common.find((it) => !isTime(it)) ??
        common[0];
      element.hidden = field === undefined;
      if (field === undefined) return;
      patch(select, optionList([...new Set([field, ...common])].sort(), field));
      if (select.value !== field) select.value = field;

      /** @type {Map<string, Point[]>} */
      const lines = new Map();
      for (const { message, numbers } of entries) {
        const value = numbers.get(field);
        if (value === undefined) continue;
        if (!lines.has(message.topic)) lines.set(message.topic, []);
        lines.get(message.topic)?.push([message.seen_at, value]);
      }
      const names = [...lines.keys()].sort().slice(0, MAX_LINES);
      patch(
        remark,
        lines.size > MAX_LINES &&
          muted(`${MAX_LINES} of ${count(lines.size)} topics; pick a branch for others`),
      );
      chart.show(
        names.map((name, index) => ({
          name,
          colour: seriesColour(index),
          points: lines.get(name)?.slice(-MAX_POINTS) ?? [],
        })),
      );
    },
  };
}
