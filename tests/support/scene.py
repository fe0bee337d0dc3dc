"""One of each kind of object, with some traffic, made alike on FerryMQ and on RabbitMQ."""

import contextlib

import pika
from pika.exceptions import ProbableAuthenticationError, UnroutableError
from stomp_clients import HOST

VHOST = "scene"
USER = "ann"
# The timestamp of the message that is left at the head of the queue "waiting".
HEAD_TIMESTAMP = 1_700_000_000


def _define(broker):
    def put(*path, **body):
        broker.api("PUT", *path, **body)

    put("vhosts", VHOST, description="A scene", tags="a,b")
    put("users", USER, password="secret", tags="monitoring")
    put("users", "idle", password="secret", tags="")
    for user in (USER, "guest"):
        put("permissions", VHOST, user, configure=".*", write=".*", read=".*")
    put("topic-permissions", VHOST, USER, exchange="amq.topic", write=".*", read=".*")
    put("policies", VHOST, "rule", pattern="^work", definition={"max-length": 900})
    limit = {"max-length": 800}
    put("operator-policies", VHOST, "rule", pattern="^work", definition=limit)
    put("vhost-limits", VHOST, "max-queues", value=50)
    put("user-limits", USER, "max-channels", value=50)
    put("global-parameters", "rule", value={"a": 1})


def _declare(channel):
    channel.exchange_declare("orders", "topic", durable=True)
    for name, kind in (
        ("work", "classic"),
        ("waiting", "classic"),
        ("replicated", "quorum"),
        ("log", "stream"),
    ):
        channel.queue_declare(name, durable=True, arguments={"x-queue-type": kind})
        channel.queue_bind(name, "orders", "order")
    channel.queue_declare("own", exclusive=True)
    channel.exchange_bind("orders", "amq.topic", "order")


def _publish(connection):
    channel = connection.channel()
    channel.confirm_delivery()
    for at in range(8):
        stamped = pika.BasicProperties(delivery_mode=2, timestamp=HEAD_TIMESTAMP + at)
        channel.basic_publish("orders", "order", b"12345", stamped)
    channel.basic_publish("orders", "nowhere", b"dropped")
    with contextlib.suppress(UnroutableError):
        channel.basic_publish("orders", "nowhere", b"returned", mandatory=True)


def _consume(connection):
    channel = connection.channel()
    channel.basic_qos(prefetch_count=2)
    channel.basic_get("own")
    channel.basic_get("work", auto_ack=True)
    channel.basic_nack(channel.basic_get("work")[0].delivery_tag)
    deliveries = channel.consume("work")
    for _ in range(3):
        channel.basic_ack(next(deliveries)[0].delivery_tag)
    unacknowledged = connection.channel().consume("replicated", auto_ack=True)
    for _ in range(8):
        next(unacknowledged)


def _leave_uncommitted(connection):
    channel = connection.channel()
    channel.tx_select()
    channel.basic_publish("orders", "order", b"uncommitted")
    channel.basic_qos(prefetch_count=1)


@contextlib.contextmanager
def scene(broker):
    """Its one connection stays open. Its channels have the numbers 1 to 5."""
    _define(broker)

    def connect(password):
        login = pika.PlainCredentials(USER, password)
        port = 5672 + broker.offset
        where = pika.ConnectionParameters(HOST, port, VHOST, login, heartbeat=0)
        return pika.BlockingConnection(where)

    with contextlib.suppress(ProbableAuthenticationError):
        connect("wrong")
    with connect("secret") as connection:
        _declare(connection.channel())
        _publish(connection)
        _consume(connection)
        _leave_uncommitted(connection)
        yield
