// What a page leaves behind for the user's next visit to it.

/** @type {Map<unknown, unknown>[]} */
const all = [];

/**
 * @template T
 * @returns {Map<string, T>}
 */
export function newMemory() {
  const memory = new Map();
  all.push(memory);
  return memory;
}

/** Whoever logs in next may have no right to any of it. */
export const forgetAll = () => all.forEach((it) => it.clear());
