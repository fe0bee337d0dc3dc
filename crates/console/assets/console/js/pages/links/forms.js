// The dialogs that make a link's parameter.

/**
 * @import { Table } from "../../types.js"
 * @import { Confirm, Field, Values } from "../../ui/form.js"
 * @import { View } from "../../view.js"
 */

import { find, send } from "../../api.js";
import { ask } from "../../ui/dialog.js";
import { given, parseTable, tableField, vhostField } from "../../ui/form.js";
import { save } from "../admin/changes.js";

const URI_EXAMPLE = "amqps://user:password@host/vhost";

/**
 * @param {View} view
 * @param {object} kind
 * @param {string} kind.component
 * @param {string} kind.noun
 * @param {Field[]} kind.fields
 * @param {string} kind.more An example of further keys.
 * @param {(values: Values) => Table} kind.valueOf
 * @param {(values: Values, confirm: Confirm) => Promise<(() => Promise<unknown>) | undefined>} [kind.prepare]
 *   Asks its questions, and gives what is to be done once the parameter is saved.
 */
function add(view, { component, noun, fields, more, valueOf, prepare }) {
  const all = [
    { name: "name", label: "Name", required: true, isName: true },
    vhostField(view.query.vhost),
    ...fields,
    tableField("more", "More settings, as JSON", more),
  ];
  ask({ title: `Add ${noun}`, action: "Save", fields: all }, async (values, confirm) => {
    const { vhost = "", name = "" } = values;
    const path = ["parameters", component, vhost, name];
    const value = { ...given(valueOf(values)), ...parseTable("More settings", values.more) };
    if (await find(path)) confirm(`There is ${noun} “${name}” already. Replace it?`, "Replace");
    const finish = await prepare?.(values, confirm);
    await save(view, path, { value });
    await finish?.();
  });
}

/**
 * @param {"src" | "dest"} end
 * @param {string} word
 * @returns {Field[]}
 */
const endFields = (end, word) => [
  {
    name: `${end}-uri`,
    label: `${word} broker`,
    placeholder: URI_EXAMPLE,
    hint: "Leave it empty for this virtual host.",
    isName: true,
  },
  { name: `${end}-kind`, label: `${word} kind`, options: ["queue", "exchange"], isHalf: true },
  { name: `${end}-name`, label: `${word} name`, required: true, isHalf: true, isName: true },
];

/** @param {View} view */
export function addShovel(view) {
  /** @param {Values} values */
  function valueOf(values) {
    const here = `amqp:///${encodeURIComponent(values.vhost ?? "")}`;
    const entries = ["src", "dest"].flatMap((end) => [
      [`${end}-uri`, values[`${end}-uri`] || here],
      [`${end}-${values[`${end}-kind`]}`, values[`${end}-name`]],
    ]);
    const key = values["src-kind"] === "exchange" ? values.key : undefined;
    return { ...Object.fromEntries(entries), "src-exchange-key": key };
  }
  const key = {
    name: "key",
    label: "Binding key",
    value: "#",
    hint: "For a source that is an exchange.",
  };
  const fields = [...endFields("src", "Source"), key, ...endFields("dest", "Destination")];
  add(view, {
    component: "shovel",
    noun: "a shovel",
    fields,
    more: '{"dest-exchange-key": "orders"}',
    valueOf,
  });
}

/** @param {View} view */
export function addBridge(view) {
  const fields = [
    { name: "address", label: "Address", placeholder: "host:1883", required: true, isName: true },
    { name: "tls", label: "Use TLS, and trust the system's authorities", type: "checkbox" },
    { name: "user", label: "User name", isHalf: true },
    {
      name: "password",
      label: "Password",
      type: "password",
      autocomplete: "new-password",
      isHalf: true,
    },
    {
      name: "topics",
      label: "Topics",
      type: "area",
      required: true,
      placeholder: 'sensors/# out 1 "" plant-7/',
      hint: "On each line a pattern, then out, in or both, the QoS, and the local and remote prefixes.",
    },
  ];
  /** @param {Values} values */
  const valueOf = ({ address, tls, user, password, topics = "" }) => ({
    address,
    bridge_tls_use_os_certs: tls && true,
    remote_username: user,
    remote_password: password,
    topic: topics
      .split("\n")
      .map((it) => it.trim())
      .filter(Boolean),
  });
  add(view, {
    component: "mqtt-bridge",
    noun: "a bridge",
    fields,
    more: '{"bridge_protocol_version": "mqttv50"}',
    valueOf,
  });
}

/** @param {View} view */
export function addUpstream(view) {
  const fields = [
    {
      name: "uri",
      label: "Upstream broker",
      placeholder: URI_EXAMPLE,
      required: true,
      isName: true,
    },
    {
      name: "pattern",
      label: "Federate these names",
      placeholder: "^orders$",
      hint: "A regular expression, for a policy of the same name. Leave it empty to set policies yourself.",
    },
    { name: "applyTo", label: "Of these", options: ["exchanges", "queues"] },
  ];
  /**
   * @param {Values} values
   * @param {Confirm} confirm
   */
  async function prepare({ vhost = "", name = "", pattern, applyTo }, confirm) {
    if (!pattern) return undefined;
    const path = ["policies", vhost, name];
    if (await find(path)) confirm(`There is a policy “${name}” already. Replace it?`, "Replace");
    return () =>
      send("PUT", path, {
        pattern,
        "apply-to": applyTo,
        definition: { "federation-upstream": name },
      });
  }
  const valueOf = (/** @type {Values} */ { uri }) => ({ uri });
  add(view, {
    component: "federation-upstream",
    noun: "an upstream",
    fields,
    more: '{"max-hops": 2}',
    valueOf,
    prepare,
  });
}
