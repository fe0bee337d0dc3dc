// The topics that have been seen, as a tree with the last value of each.

/**
 * @import { Entry, Topic } from "./recording.js"
 * @typedef {{ path: string, count: number, last?: Entry, children: Map<string, Branch> }} Branch
 */
import { h, patch } from "../../dom.js";
import { compact, count } from "../../format.js";
import { icon } from "../../ui/icons.js";
import { preview } from "../../ui/message.js";
import { empty, oneLine } from "../../ui/parts.js";

const MAX_ROWS = 300;
/** Levels beyond these are shown as one. */
const MAX_LEVELS = 8;
/** A branch with more children than this starts folded, unless nothing else is there. */
const MAX_UNFOLDED = 30;
const ORDER = new Intl.Collator("en", { numeric: true });

/** @param {Iterable<[string, Topic]>} topics */
function grow(topics) {
  /** @type {Branch} */
  const root = { path: "", count: 0, children: new Map() };
  for (const [name, topic] of topics) {
    const levels = name.split("/", MAX_LEVELS);
    let [branch, start] = [root, 0];
    levels.forEach((level, depth) => {
      const word = depth === MAX_LEVELS - 1 ? name.slice(start) : level;
      const child = branch.children.get(word) ?? {
        path: name.slice(0, start + word.length),
        count: 0,
        children: new Map(),
      };
      branch.children.set(word, child);
      child.count += topic.count;
      [branch, start] = [child, start + word.length + 1];
    });
    branch.last = topic.last;
  }
  return root;
}

/**
 * A level that only leads on to one other shares its row.
 * @param {[string, Branch]} child
 * @returns {[string, Branch]}
 */
function joined([word, branch]) {
  const [only] = branch.children;
  const leadsOn = only && branch.children.size === 1 && !branch.last;
  return leadsOn ? joined([`${word}/${only[0]}`, only[1]]) : [word, branch];
}

/** @param {(path: string) => void} select With the empty path for none. */
export function topicTree(select) {
  const element = h("div", "tree");
  /** @type {Map<string, boolean>} */
  const folds = new Map();

  /**
   * @param {[string, Topic][]} topics
   * @param {string} selected
   */
  function show(topics, selected) {
    /** @type {HTMLElement[]} */
    const rows = [];
    let omitted = 0;

    /**
     * @param {Branch} parent
     * @param {number} depth
     */
    function list(parent, depth) {
      const sorted = [...parent.children].sort(([one], [other]) => ORDER.compare(one, other));
      for (const [word, branch] of sorted.map(joined)) {
        const { path, children, last } = branch;
        if (rows.length >= MAX_ROWS) {
          omitted += 1;
          continue;
        }
        const [isFolded, isSelected] = [
          folds.get(path) ?? (children.size > MAX_UNFOLDED && (depth > 0 || sorted.length > 1)),
          path !== "" && path === selected,
        ];
        const fold = () => {
          folds.set(path, !isFolded);
          show(topics, selected);
        };
        const toggle = {
          type: "button",
          class: "fold",
          "aria-label": `Below ${path}`,
          "aria-expanded": String(!isFolded),
          onclick: fold,
        };
        const choice = {
          type: "button",
          class: "level",
          "aria-pressed": String(isSelected),
          onclick: () => select(isSelected ? "" : path),
        };
        const cells = [
          h("span", "word", oneLine(word || "∅")),
          h("span", "preview", last && preview(last.message)),
          h("small", "", compact(branch.count)),
        ];
        const handle = children.size > 0 ? h("button", toggle, icon("next")) : h("span", "fold");
        rows.push(h("li", { style: `--depth: ${depth}` }, handle, h("button", choice, cells)));
        if (!isFolded) list(branch, depth + 1);
      }
    }

    list(grow(topics), 0);
    const more =
      omitted > 0 &&
      h("p", "muted padded", `${count(omitted)} more. Filter, or fold a branch, to see them.`);
    patch(
      element,
      rows.length > 0
        ? [h("ul", "", rows), more]
        : empty("exchange", "No topics yet", "Each shows here with its last value."),
    );
  }

  return { element, show };
}
