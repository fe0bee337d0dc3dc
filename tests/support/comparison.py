"""What RabbitMQ's API, metrics and commands have and FerryMQ's lack, and the docs' list of it."""

import re
from fnmatch import fnmatchcase
from urllib.parse import quote

from broker import ROOT
from prometheus_client.parser import text_string_to_metric_families
from scene import USER, VHOST
from stomp_clients import HOST

# The keys of these objects are names of nodes.
KEYED_BY_NODE = ("cluster_state",)
QUEUES = ("work", "waiting", "replicated", "log", "own")


def intended_absences():
    """The words in code style in the last column of that section's table."""
    page = (ROOT / "docs/moving-from-rabbitmq.md").read_text()
    section = page.split("\n## Absent on purpose\n")[1].split("\n## ")[0]
    rows = [line.split("|")[-2] for line in section.splitlines() if line[:1] == "|"]
    return re.findall(r"`([^`]+)`", " ".join(rows))


def covers(pattern, difference):
    """A field or a label may be named without what has it."""
    last = re.split(r"\.|(?={)", difference)[-1]
    return any(fnmatchcase(name, pattern) for name in (difference, last))


def _get(broker, port, path):
    url = f"http://{HOST}:{port + broker.offset}{path}"
    return broker.http.get(url, timeout=60)


def _paths(broker, routes):
    """Each of RabbitMQ's routes, with the scene's objects in its path."""
    connection = broker.api("GET", "connections")[0]["name"]
    parts = {
        "node": [broker.api("GET", "overview")["node"]],
        "vhost": [VHOST],
        "connection": [connection],
        "channel": [f"{connection} ({number})" for number in range(1, 6)],
        "user": [USER],
        "username": [USER],
        "exchange": ["amq.topic", "orders"],
        "source": ["orders"],
        "queue": QUEUES,
        "destination": ["work"],
        "dtype": ["q"],
        "props": ["order"],
        "component": ["operator_policy"],
        "name": ["rule"],
        "within": ["1"],
        "unit": ["days"],
        "port": [str(5672 + broker.offset)],
        "protocols": ["amqp"],
        "pattern": [".*"],
        "password": ["secret"],
        "filter": ["rabbit"],
    }
    for route in routes:
        paths = ["/api"]
        for word in route.strip("/").split("/"):
            values = parts[word[1:]] if word[0] == ":" else [word]
            paths = [f"{it}/{quote(one, safe='')}" for it in paths for one in values]
        yield "/api/" + route.strip("/"), paths


def _shape(value, path, found):
    """Notes the kinds of value at each path. Null fits any kind."""
    kinds = {bool: "flag", int: "number", float: "number", str: "text"}
    kinds |= {list: "list", dict: "object"}
    found.setdefault(path, set())
    if value is not None:
        found[path].add(kinds[type(value)])
    if isinstance(value, list):
        for item in value:
            if isinstance(item, dict):
                for name, field in item.items():
                    _shape(field, f"{path}.{name}", found)
    elif isinstance(value, dict) and not path.endswith(KEYED_BY_NODE):
        for name, field in value.items():
            _shape(field, f"{path}.{name}", found)


def api_shapes(broker, routes):
    """For each route that answers a GET, the kinds of value at each path in its answers."""
    shapes = {}
    for route, paths in _paths(broker, routes):
        for path in paths:
            response = _get(broker, 15672, path)
            if response.ok:
                is_json = "json" in response.headers["content-type"]
                body = response.json() if is_json else response.text
                _shape(body, route.split("/")[2], shapes.setdefault(route, {}))
    return shapes


def missing_from_api(theirs, ours):
    missing = {route for route in theirs if route not in ours}
    for route in theirs.keys() & ours.keys():
        for path, kinds in theirs[route].items():
            own = ours[route].get(path)
            if own is None and path.rpartition(".")[0] in ours[route]:
                missing.add(path)
            elif own and kinds and not own & kinds:
                missing.add(f"{path} is {own}, and not {kinds}, in {route}")
    return missing


def samples(broker, view=""):
    response = _get(broker, 15692, f"/metrics{view}")
    assert response.ok, f"{view}: {response.text}"
    families = text_string_to_metric_families(response.text)
    return [sample for family in families for sample in family.samples]


def missing_from_metrics(theirs, ours):
    def labels_by_name(all_samples):
        found = {}
        for sample in all_samples:
            name = sample.name.replace("rabbitmq_detailed_", "rabbitmq_")
            found.setdefault(name, set()).update(sample.labels)
        return found

    theirs, ours = labels_by_name(theirs), labels_by_name(ours)
    missing = theirs.keys() - ours.keys()
    for name in theirs.keys() & ours.keys():
        missing |= {f"{name}{{{label}}}" for label in theirs[name] - ours[name]}
    return missing
