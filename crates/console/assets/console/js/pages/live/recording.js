// What the Live page remembers of the messages that it has seen. All of it is bounded.

/** @import { Sighting } from "../../types.js" */
import { family } from "../../format.js";
import { jsonOf } from "../../ui/message.js";

const MAX_ENTRIES = 5000;
/** In characters, which is what a message costs here. */
const MAX_WEIGHT = 16 << 20;
const MAX_TOPICS = 2000;
/** How much of a message's JSON is searched for numbers. */
const [MAX_FIELDS, MAX_FIELD_DEPTH] = [32, 4];
/** The field of a body that is nothing but a number. */
export const WHOLE_BODY = "(body)";

export class Entry {
  /** @type {Map<string, number> | undefined} */
  #numbers;
  #text;

  /** @param {Sighting} message */
  constructor(message) {
    const { origin, exchange, routing_key: key, topic, payload, properties } = message;
    this.message = message;
    /** As its publisher wrote it. */
    this.name = family(origin) === "MQTT" ? topic : key;
    const words = [this.name, topic, key, exchange, origin, JSON.stringify(properties), payload];
    this.#text = words.join("\n").toLowerCase();
    this.weight = this.#text.length;
  }

  /** @param {string} text In lower case. */
  mentions(text) {
    return this.#text.includes(text);
  }

  /** The numbers in its body, by their dotted paths. */
  get numbers() {
    this.#numbers ??= collectNumbers(jsonOf(this.message), [], new Map());
    return this.#numbers;
  }
}

/**
 * @param {unknown} json
 * @param {string[]} path
 * @param {Map<string, number>} found
 */
function collectNumbers(json, path, found) {
  if (typeof json === "number" && Number.isFinite(json))
    found.set(path.join(".") || WHOLE_BODY, json);
  if (typeof json === "object" && json !== null && path.length < MAX_FIELD_DEPTH) {
    for (const [name, value] of Object.entries(json)) {
      if (found.size < MAX_FIELDS) collectNumbers(value, [...path, name], found);
    }
  }
  return found;
}

/** The newest entries, oldest first. */
class Recent {
  /** @type {Entry[]} */
  entries = [];
  /** How many older ones it has had. */
  forgotten = 0;
  #weight = 0;

  /** @param {Entry[]} more */
  add(more) {
    for (const entry of more) {
      this.entries.push(entry);
      this.#weight += entry.weight;
    }
    let surplus = 0;
    while (this.entries.length - surplus > MAX_ENTRIES || this.#weight > MAX_WEIGHT) {
      this.#weight -= this.entries[surplus++]?.weight ?? 0;
    }
    this.entries.splice(0, surplus);
    this.forgotten += surplus;
  }
}

/** @typedef {{ last: Entry, count: number }} Topic */

export class Recording extends Recent {
  /**
   * By their MQTT form, with the one that was longest silent first.
   * @type {Map<string, Topic>}
   */
  topics = new Map();
  hasForgottenTopics = false;
  #weight = 0;

  /**
   * @override
   * @param {Entry[]} more
   */
  add(more) {
    super.add(more);
    this.#count(more.map((last) => ({ last, count: 1 })));
  }

  /** @param {Recording} later Its topics have their last values, even of messages that it lacks. */
  append(later) {
    super.add(later.entries);
    this.#count(later.topics.values());
    this.hasForgottenTopics ||= later.hasForgottenTopics;
  }

  /** @param {Iterable<Topic>} more */
  #count(more) {
    for (const { last, count } of more) {
      const before = this.#forget(last.message.topic);
      this.topics.set(last.message.topic, { last, count: before + count });
      this.#weight += last.weight;
    }
    for (const oldest of this.topics.keys()) {
      if (this.topics.size <= MAX_TOPICS && this.#weight <= MAX_WEIGHT) break;
      this.#forget(oldest);
      this.hasForgottenTopics = true;
    }
  }

  /**
   * @param {string} name
   * @returns {number} How many messages it had.
   */
  #forget(name) {
    const topic = this.topics.get(name);
    this.topics.delete(name);
    this.#weight -= topic?.last.weight ?? 0;
    return topic?.count ?? 0;
  }
}
