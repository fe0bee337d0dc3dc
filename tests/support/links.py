"""Two brokers with links between them, and traffic that goes on while either is killed."""

import contextlib
import threading
from urllib.parse import quote

import pika
from api_client import Api
from mqtt_clients import V5, Mqtt
from stomp_clients import HOST, OFFSET, Closed, TcpLink, eventually, unique

PERSISTENT = pika.BasicProperties(delivery_mode=2)
# A link waits for up to 30 s before it tries again, and RabbitMQ takes a while to start.
RECOVERY = 90
BROKEN = (pika.exceptions.AMQPError, OSError, Closed, AssertionError)


class Side:
    """A virtual host of the broker whose ports are moved by `offset`."""

    def __init__(self, offset=OFFSET, vhost="/"):
        self.offset, self.vhost = offset, vhost
        self.api = Api(port=15672 + offset)
        self.api.http.headers["Connection"] = "close"
        if vhost != "/":
            self.api.put("vhosts", vhost)
            self.api.grant(vhost, "guest")

    def uri(self, login="guest:guest", port=None, scheme="amqp", query=""):
        place = f"{HOST}:{port or 5672 + self.offset}"
        return f"{scheme}://{login}@{place}/{quote(self.vhost, safe='')}{query}"

    @contextlib.contextmanager
    def channel(self):
        where = pika.ConnectionParameters(
            HOST, 5672 + self.offset, self.vhost, heartbeat=0
        )
        with pika.BlockingConnection(where) as connection:
            channel = connection.channel()
            channel.confirm_delivery()
            yield channel

    def queue(self, name, exchange=None, key="#", **arguments):
        self.api.put("queues", self.vhost, name, durable=True, arguments=arguments)
        if exchange:
            self.api.post(
                "bindings", self.vhost, "e", exchange, "q", name, routing_key=key
            )

    def exchange(self, name):
        self.api.put("exchanges", self.vhost, name, type="topic", durable=True)

    def publish(self, exchange, key, *texts, properties=PERSISTENT):
        with self.channel() as channel:
            for text in texts:
                channel.basic_publish(exchange, key, text, properties)

    def depth(self, queue):
        with self.channel() as channel:
            return channel.queue_declare(queue, passive=True).method.message_count

    def receive(self, queue, until):
        """Takes (method, properties, text) up to the message whose text is `until`."""
        taken = []
        with self.channel() as channel:
            for method, properties, body in channel.consume(
                queue, auto_ack=True, inactivity_timeout=RECOVERY
            ):
                assert method, (
                    f"{until} has not come to {queue}, after {len(taken)} others"
                )
                taken.append((method, properties, body.decode()))
                if taken[-1][2] == until:
                    break
        return taken

    def texts(self, queue, until):
        return [text for _, _, text in self.receive(queue, until)]

    def set(self, component, name, value):
        self.api.put("parameters", component, self.vhost, name, value=value)

    def shovel(self, name, **keys):
        self.set(
            "shovel", name, dashed({"src_uri": "amqp://", "dest_uri": "amqp://"} | keys)
        )

    def federate(self, name, upstream, kind="exchanges", **keys):
        """Federates the exchange or the queue `name` from the side `upstream`."""
        self.set("federation-upstream", name, dashed({"uri": upstream.uri()} | keys))
        policy = {"pattern": f"^{name}$", "apply-to": kind}
        self.api.put(
            "policies",
            self.vhost,
            name,
            definition={"federation-upstream": name},
            **policy,
        )

    def await_binding(self, exchange, key, is_there=True):
        """Waits for a downstream broker's binding."""

        def keys():
            answer = self.api.request(
                "GET", "exchanges", self.vhost, exchange, "bindings", "source"
            )
            bindings = answer.json() if answer.ok else []
            return [
                it["routing_key"]
                for it in bindings
                if it["destination_type"] == "exchange"
            ]

        eventually(
            lambda: (key in keys()) == is_there, f"{key} is bound: {is_there}", RECOVERY
        )

    def link(self, name, state="running", **wanted):
        """Waits until FerryMQ's link of that name is in `state`, and returns it."""
        seen = []

        def find():
            seen[:] = self.api.get("links", self.vhost)
            fields = {"name": name, "state": state} | wanted
            return next((it for it in seen if fields.items() <= it.items()), None)

        return eventually(find, seen, RECOVERY)


def dashed(keys):
    return {key.replace("_", "-"): value for key, value in keys.items()}


def mqtt_client(port, client_id=None, version=V5, **options):
    client = Mqtt(TcpLink(port), version)
    try:
        assert client.connect(client_id, **options).reason == 0
    except BROKEN:
        client.close()
        raise
    return client


class Traffic(contextlib.AbstractContextManager):
    """Publishes 0, 1, 2 and so on, each until it is confirmed. `sender` gives a context that sends."""

    def __init__(self, sender):
        self.count, self._sender, self._stop = 0, sender, threading.Event()
        self._thread = threading.Thread(target=self._run)
        self._thread.start()

    def __exit__(self, *_):
        self._stop.set()
        self._thread.join()

    @classmethod
    def of_amqp(cls, side, exchange, key):
        @contextlib.contextmanager
        def sender():
            with side.channel() as channel:
                yield lambda text: channel.basic_publish(
                    exchange, key, text, PERSISTENT
                )

        return cls(sender)

    @classmethod
    def of_mqtt(cls, port, topic, qos):
        @contextlib.contextmanager
        def sender():
            with contextlib.closing(mqtt_client(port, unique())) as client:
                yield lambda text: client.publish(topic, text, qos)

        return cls(sender)

    def await_more(self, count=50):
        target = self.count + count
        eventually(lambda: self.count >= target, "more is published", RECOVERY)

    def finish(self):
        """Stops, and publishes "end"."""
        self.__exit__()
        with self._sender() as send:
            send("end")

    def check(self, texts):
        """All that was confirmed is among `texts`, and has first come in its order."""
        firsts = [it for it in dict.fromkeys(texts) if it != "end"]
        assert firsts[: self.count] == [str(it) for it in range(self.count)]

    def _run(self):
        while not self._stop.wait(0.05):
            with contextlib.suppress(*BROKEN), self._sender() as send:
                while not self._stop.wait(0.001):
                    send(str(self.count))
                    self.count += 1
