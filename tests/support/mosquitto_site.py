"""A folder with Mosquitto's files, which either Mosquitto or FerryMQ serves."""

import contextlib
import getpass
import signal
import socket
import subprocess

from broker import BINARY, Broker
from commands import Commands
from mqtt_clients import MQTT_PORT, V5, Mqtt
from stomp_clients import HOST, OFFSET, WAIT, TcpLink, eventually, unique

PASSWORDS = {
    "admin": "admin-secret",
    "home.assistant": "home-secret",
    "dashboard": "dashboard-secret",
    "sensor": "sensor-secret",
}
ACL = """\
topic read public/#

user admin
topic readwrite #
topic read $SYS/#

user home.assistant
topic home/#
topic deny home/alarm/code
topic read shared/locked

user dashboard
topic read plant/#
topic deny plant/secret/#
topic read $SYS/broker/uptime

user sensor
topic write plant/+/temperature

pattern readwrite users/%u/#
pattern write devices/%c/status
pattern read devices/%c/command
pattern read shared/#
pattern deny shared/locked
pattern write $SYS/broker/connection/%c/state
"""
SECURED = "password_file passwd\nacl_file acl\n"


class Site(contextlib.ExitStack):
    """The files name ports as they are without the offset, unless Mosquitto serves them."""

    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        self.config = folder / "mosquitto.conf"
        self.ferrymq = self.enter_context(Broker(folder))
        self.commands = Commands(self.ferrymq.data)
        self._mosquitto = None
        self.callback(self._stop_mosquitto)
        (folder / "acl").write_text(ACL)
        (folder / "passwd").touch()
        for user, password in PASSWORDS.items():
            self.set_password(
                user, password, "sha512" if user == "sensor" else "sha512-pbkdf2"
            )

    def set_password(self, user, password, algorithm="sha512-pbkdf2"):
        self.mosquitto_passwd("-H", algorithm, "-b", "passwd", user, password)

    def mosquitto_passwd(self, *arguments):
        command = ["mosquitto_passwd", *arguments]
        subprocess.run(command, cwd=self.folder, check=True, capture_output=True)

    def write(self, settings, offset=0):
        """`{port}` and the next two stand for 1883, 8883 and 15675."""
        ports = {"port": 1883, "tls_port": 8883, "web_port": 15675}
        moved = {name: port + offset for name, port in ports.items()}
        text = settings.format(host=HOST, **moved)
        self.config.write_text(f"user {getpass.getuser()}\n{text}")

    def command(self):
        places = ["--data-dir", self.ferrymq.data, "--config", self.config]
        return [BINARY, "serve", "--bind", HOST, "--port-offset", str(OFFSET), *places]

    def start(self, settings=SECURED, which="ferrymq", listener=True):
        if listener:
            settings = "listener {port} {host}\n" + settings
        if which == "ferrymq":
            self.write(settings)
            self.ferrymq.start(command=self.command())
            return self
        self.write(settings, OFFSET)
        self._mosquitto = subprocess.Popen(
            ["mosquitto", "-c", self.config],
            cwd=self.folder,
            stderr=subprocess.PIPE,
            text=True,
        )
        assert any("running" in line for line in self._mosquitto.stderr)
        return self

    def stop(self):
        if self._mosquitto:
            self._stop_mosquitto()
        else:
            self.ferrymq.stop()

    def _stop_mosquitto(self):
        if process := self._mosquitto:
            self._mosquitto = None
            process.terminate()
            process.communicate(timeout=WAIT)

    def complaint(self, settings):
        """What a start says that must fail."""
        self.write(settings)
        done = subprocess.run(
            self.command(), capture_output=True, text=True, timeout=WAIT, check=False
        )
        assert done.returncode == 1, done.stdout
        return done.stderr

    def check(self, settings):
        self.write(settings)
        return self.commands.run("config", "check", self.config)

    def reload(self):
        """Returns the line in which FerryMQ says what came of it."""

        def lines():
            return [it for it in self.ferrymq.log.splitlines() if " reload" in it]

        before = len(lines())
        self.ferrymq.signal(signal.SIGHUP)
        return eventually(lambda: lines()[before:], "the reload is logged")[0]

    def attempt(self, user=None, client_id=None, version=V5, link=None, **options):
        """A client that has had its CONNACK, whatever that says."""
        client = Mqtt(link or TcpLink(MQTT_PORT), version)
        self.callback(client.close)
        options.setdefault("password", PASSWORDS.get(user))
        client.connect(client_id, username=user, **options)
        return client

    def client(self, *arguments, **options):
        client = self.attempt(*arguments, **options)
        assert client.connack.reason == 0, client.connack
        return client

    def subscriber(self, user, topic_filter="#", qos=1, **options):
        client = self.client(user, **options)
        client.subscribe(topic_filter, qos)
        return client

    def lasting(self, user, client_id, **options):
        return self.client(user, client_id, clean=False, session_expiry=600, **options)

    def received(self, client, user):
        """The topics that a subscriber to `#` has been sent, up to a message that it may read."""
        last = f"users/{user}/{unique()}" if user else f"public/{unique()}"
        self.client("admin").publish(last, "end", 1)
        topics = []
        while (topic := client.receive().topic) != last:
            topics.append(topic)
        return topics


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0
