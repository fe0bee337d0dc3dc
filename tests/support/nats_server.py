"""A real NATS server with JetStream, on loopback."""

import json

import requests
from broker import ROOT
from member import Member
from ports import free_port
from stomp_clients import HOST, WAIT


class NatsServer(Member):
    """`settings` is its configuration file, and may be changed before a start."""

    def __init__(self, folder):
        super().__init__(folder)
        self.port, self.route_port = free_port(), free_port()
        self.monitoring = f"http://{HOST}:{free_port()}"
        self.settings = {
            "server_name": folder.name,
            "listen": f"{HOST}:{self.port}",
            "http": self.monitoring.removeprefix("http://"),
            "jetstream": {"store_dir": str(folder), "sync_interval": "always"},
        }

    def route_to(self, ports):
        self.settings["cluster"] = {
            "name": "ferrymq",
            "listen": f"{HOST}:{self.route_port}",
            "routes": [f"nats://{HOST}:{port}" for port in ports],
            # Servers tell each other of this address, which must not lead past the relays.
            "advertise": f"{HOST}:{free_port()}",
        }

    def command(self):
        config = self.folder / "nats.conf"
        config.write_text(json.dumps(self.settings, indent=2))
        return [ROOT / "tests/nats-server", "--config", config]

    def report(self, page, **query):
        """A page of its monitoring port, such as `jsz`."""
        with requests.Session() as http:
            http.trust_env = False
            url = f"{self.monitoring}/{page}"
            return http.get(url, params=query, timeout=WAIT).json()

    def is_ready(self):
        """Whether it has a leader, and has caught up on every stream."""
        try:
            return self.report("healthz")["status"] == "ok"
        except requests.ConnectionError:
            return False

    def streams(self):
        """Its own replica of each, by name."""
        accounts = self.report("jsz", streams="true").get("account_details", [])
        return {s["name"]: s for it in accounts for s in it.get("stream_detail", [])}
