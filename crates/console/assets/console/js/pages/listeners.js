// How the user's own clients connect, on each protocol.

/**
 * @import { Access, Listener } from "../types.js"
 * @import { View } from "../view.js"
 */
import { account } from "../account.js";
import { h, patch } from "../dom.js";
import { optionList } from "../ui/form.js";
import { table } from "../ui/list.js";
import { badge, card, code, copyable, notice, protocolBadge } from "../ui/parts.js";

/** By the API's name for a protocol, without its transport: what it is called, and its scheme. */
const SERVICES = new Map([
  ["amqp", ["AMQP 0-9-1", "amqp"]],
  ["mqtt", ["MQTT", "mqtt"]],
  ["stomp", ["STOMP", "stomp"]],
  ["web-mqtt", ["Web MQTT", "ws"]],
  ["web-stomp", ["Web STOMP", "ws"]],
  ["jms", ["JMS", "mq"]],
  ["wsjms", ["Web JMS", "mqws"]],
  ["wssjms", ["Web JMS", "mqws"]],
  ["ums", ["UMS", "http"]],
  ["web-stomp-examples", ["Examples", "http"]],
  ["prometheus", ["Prometheus", "http"]],
  ["", ["Console and API", "http"]],
]);
const WITHOUT_VHOST = ["web-stomp-examples", "prometheus", ""];

/** @param {Listener} listener */
const serviceOf = ({ protocol }) => protocol.replace(/^https?\/?|\/ssl$/g, "");

/** @param {View} view */
export function listenersCard(view) {
  const [body, select] = [h("div", "listeners"), h("select", { "aria-label": "Connect to" })];
  select.onchange = () => {
    view.remember({ vhost: select.value });
    view.refresh();
  };
  view.poll(async () => {
    /** @type {Access} */
    const access = await view.get(["whoami", "access"]);
    const names = access.vhosts.map((it) => it.name);
    const vhost = [view.query.vhost, access.default_vhost, names[0]].find(
      (it) => it !== undefined && names.includes(it),
    );
    const named = names.map((it) => /** @type {[string, string]} */ ([it, `Virtual host ${it}`]));
    patch(select, optionList(named, vhost ?? ""));
    select.hidden = names.length < 2;
    const refusal = "You have permissions in no virtual host, so no client can connect as you.";
    patch(
      body,
      vhost === undefined && h("div", "padded", notice("info", refusal)),
      listenerTable(access, vhost),
    );
  }, 5000);
  select.hidden = true;
  return card("Listeners", select, body);
}

/**
 * @param {Access} access
 * @param {string | undefined} vhost
 */
function listenerTable({ listeners, default_vhost }, vhost) {
  // Open MQ's clients cannot name a virtual host.
  const leadsThere = (/** @type {string} */ service) =>
    WITHOUT_VHOST.includes(service) ||
    (/jms|ums/.test(service) ? vhost === default_vhost : vhost !== undefined);
  const usable = listeners.filter((it) => leadsThere(serviceOf(it)));
  const mustBeNamed = vhost !== "/" || default_vhost !== "/";
  return table(
    [
      { title: "Protocol", cell: (it) => [protocolBadge(it.name), it.tls && badge("TLS", "good")] },
      { title: "Port", class: "minor", cell: (it) => it.port },
      { title: "Address", class: "minor", cell: (it) => it.address },
      {
        title: "Connection string",
        class: "wide",
        cell: (it) => [
          copyable(it.url),
          it.isInRealm
            ? h("small", "", "for the users of mosquitto.conf, and not for accounts")
            : mustBeNamed && howToName(it.service, vhost),
        ],
      },
    ],
    usable.map((it) => describe(it, vhost ?? "")).flatMap(withStomp),
  );
}

/**
 * Only AMQP has the virtual host in its URL.
 * @param {string} service
 * @param {string | undefined} vhost
 */
function howToName(service, vhost) {
  if (service.endsWith("mqtt"))
    return h("small", "", "as the user ", code(`${vhost}:${account.name}`));
  return service.endsWith("stomp") && h("small", "", "with the header ", code(`host:${vhost}`));
}

/**
 * @param {Listener} listener
 * @param {string} vhost
 */
function describe(listener, vhost) {
  const { ip_address: ip, port, path, tls } = listener;
  const service = serviceOf(listener);
  const [name = service, scheme = "http"] = SERVICES.get(service) ?? [];
  const isEverywhere = ip === "::" || ip === "0.0.0.0";
  const own = ip.includes(":") ? `[${ip}]` : ip;
  const login = scheme === "amqp" ? `${encodeURIComponent(account.name)}:PASSWORD@` : "";
  const rest = scheme === "amqp" ? `/${encodeURIComponent(vhost)}` : path;
  const endpoint = service === "ums" ? "/simple" : "";
  const secure = scheme === "stomp" ? "stomp+ssl" : `${scheme}s`;
  const host = isEverywhere ? location.hostname : own;
  return {
    service,
    name,
    tls,
    port,
    isInRealm: listener.in_realm,
    address: isEverywhere ? "all" : ip,
    url: `${tls ? secure : scheme}://${login}${host}:${port}${rest}${endpoint}`,
  };
}

/**
 * Open MQ's WebSocket listener has a path for each protocol.
 * @param {ReturnType<typeof describe>} listener
 */
function withStomp(listener) {
  if (!listener.url.startsWith("mqws")) return [listener];
  const url = listener.url.slice("mq".length);
  return [
    listener,
    { ...listener, name: "Open MQ STOMP", url: `${url}/mqstomp` },
    { ...listener, name: "JSON STOMP", url: `${url}/mqjsonstomp` },
  ];
}
