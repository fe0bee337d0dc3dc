// JSON whose long whole numbers keep all their digits.

/** A whole number that JavaScript would round. */
export class LongNumber {
  #digits;

  /** @param {string} digits */
  constructor(digits) {
    this.#digits = digits;
  }

  valueOf() {
    return Number(this.#digits);
  }

  toJSON() {
    // @ts-expect-error TypeScript does not know this function yet.
    return JSON.rawJSON(this.#digits);
  }
}

/**
 * @param {string} _name
 * @param {unknown} value
 * @param {{ source?: string }} [context]
 */
function keepDigits(_name, value, context) {
  const source = typeof value === "number" && !Number.isSafeInteger(value) && context?.source;
  return source && /^-?\d+$/.test(source) ? new LongNumber(source) : value;
}

/** @param {string} text Looking at each value is slow, so most texts are spared that. */
export const parseJson = (text) => JSON.parse(text, /\d{16}/.test(text) ? keepDigits : undefined);
