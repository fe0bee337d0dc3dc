"""A client of the management API."""

import contextlib
import time
from urllib.parse import quote

import requests
from amqp_clients import HOST, PATIENCE, PORT_OFFSET, unique

HTTP_PORT = 15672 + PORT_OFFSET
METRICS_PORT = 15692 + PORT_OFFSET


class Api:
    """The management API. A path is given as segments, which are percent-encoded here."""

    def __init__(self, user="guest", password="guest", port=HTTP_PORT):
        self.port = port
        self.http = requests.Session()
        self.http.trust_env = False
        self.http.auth = (user, password) if user else None
        self._created = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for path in reversed(self._created):
            self.request("DELETE", *path)
        self.http.close()

    def request(self, verb, *path, **options):
        tail = "/".join(quote(str(segment), safe="") for segment in path)
        url = f"http://{HOST}:{self.port}/api/{tail}"
        return self.http.request(verb, url, timeout=PATIENCE, **options)

    def status(self, verb, *path, **options):
        return self.request(verb, *path, **options).status_code

    def ok(self, verb, *path, **options):
        response = self.request(verb, *path, **options)
        assert response.ok, f"{verb} {path}: {response.status_code} {response.text}"
        return response

    def get(self, *path, **params):
        return self.ok("GET", *path, params=params).json()

    def put(self, *path, **body):
        return self.ok("PUT", *path, json=body)

    def post(self, *path, **body):
        return self.ok("POST", *path, json=body)

    def delete(self, *path):
        return self.ok("DELETE", *path)

    def poll(self, *path, until=bool, **params):
        """GETs until the answer satisfies `until`, because statistics may lag by seconds."""
        deadline = time.monotonic() + PATIENCE
        while True:
            response = self.request("GET", *path, params=params)
            with contextlib.suppress(LookupError):
                if response.ok and until(document := response.json()):
                    return document
            assert time.monotonic() < deadline, f"{path}: last saw {response.text}"
            time.sleep(0.2)

    def own(self, *path):
        """Arranges for an object to be deleted on exit, and returns its name."""
        self._created.append(path)
        return path[-1]

    def vhost(self, **fields):
        name = self.own("vhosts", unique("v"))
        self.put("vhosts", name, **fields)
        self.grant(name, "guest")
        return name

    def user(self, tags="", password="secret"):
        name = self.own("users", unique("u"))
        self.put("users", name, password=password, tags=tags)
        return name

    def grant(self, vhost, user, configure=".*", write=".*", read=".*"):
        self.put(
            "permissions", vhost, user, configure=configure, write=write, read=read
        )

    def policy(self, vhost, pattern, definition, apply_to="all", priority=0):
        name = self.own("policies", vhost, unique("p"))
        scope = {"apply-to": apply_to, "priority": priority}
        self.put(
            "policies", vhost, name, pattern=pattern, definition=definition, **scope
        )
        return name
