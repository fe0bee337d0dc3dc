"""A subscription gets only what its subscriber may read, and no way leads round the right to write."""

import shutil
import time

import pytest
from amqp_clients import Client, bodies, channel_error, connect
from api_client import Api
from callers import CALLERS
from data_folders import SAMPLES
from jms_client import Kind
from live import Live
from mqtt_clients import Will
from provider import Signer, public_pem
from stomp_clients import eventually

NOT_AUTHORIZED = 0x87
NO_SECRETS, OWN_LEVEL = r"^(?!secret\.)", r"^users\.{username}\."
QUEUE_SCOPES = "configure:*/* write:*/*-* read:*/*-*"
RESTARTS = pytest.mark.parametrize("how", ["stop", "kill"])


@pytest.fixture
def signer():
    return Signer()


@pytest.fixture(autouse=True)
def broker(idle_broker, signer, tmp_path):
    (tmp_path / "one.pem").write_bytes(public_pem(signer.key))
    return idle_broker.start(
        "auth_backends.1 = internal\nauth_backends.2 = oauth2\n"
        "auth_oauth2.resource_server_id = rabbitmq\n"
        f"auth_oauth2.signing_keys.one = {tmp_path}/one.pem\n"
    )


def limit(api, user, read=".*", write=".*"):
    rule = {"exchange": "amq.topic", "read": read, "write": write}
    api.put("topic-permissions", "/", user, **rule)


def account(api, user="ann", **patterns):
    """Returns its login for MQTT."""
    api.put("users", user, password="secret", tags="management")
    api.grant("/", user)
    if patterns:
        limit(api, user, **patterns)
    return {"username": user, "password": "secret"}


def as_ann():
    return Client(user="ann", password="secret")


def publish(mqtt, *topics, **options):
    client = mqtt()
    for topic in topics:
        client.publish(topic, topic, qos=1, **options)


def assert_hears(client, topics):
    assert [it.topic for it in client.drain(at_least=len(topics))] == topics


def waiting(queue):
    with Client() as guest:
        texts = []
        while (answer := guest.ch.basic_get(queue, auto_ack=True))[0]:
            texts.append(answer[2].decode())
        return texts


def bind_as(user, password, key):
    with connect(user, password) as connection:
        channel = connection.channel()
        channel.queue_declare("the-queue", durable=True)
        channel.queue_bind("the-queue", "amq.topic", key)


def test_the_sample_folder_keeps_everybodys_limits(broker, mqtt):
    broker.stop()
    shutil.rmtree(broker.data)
    shutil.copytree(SAMPLES / "2-rights", broker.data)
    broker.start()
    with Client() as guest:
        guest.ch.queue_bind("dying", "amq.fanout")
        guest.publish("amq.fanout", "bob.x", "not the declarer's key")
    for user in "ann", "bob", "cy":
        publish(mqtt, f"{user}.smith/x", f"{user}/x")
        assert waiting(user) == [f"{user}/x"]


class TestReading:
    @pytest.mark.parametrize("protocol", CALLERS)
    def test_a_wildcard_brings_only_what_may_be_read(self, api, mqtt, protocol):
        account(api, read=NO_SECRETS)
        other = mqtt.subscriber("#", 1)
        with CALLERS[protocol]() as caller:
            caller.connect("ann", "secret", "/")
            caller.subscribe("+.door" if "mqtt" in protocol else "*.door")
            publish(mqtt, "secret/door", "front/door")
            assert caller.receive() == b"front/door"
        assert other.payloads(2) == ["secret/door", "front/door"]

    @pytest.mark.parametrize("kind", ["account", "token"])
    def test_a_variable_stands_for_whole_levels(self, api, mqtt, signer, kind):
        def login(user):
            if kind == "account":
                return account(api, user, read=OWN_LEVEL, write=OWN_LEVEL)
            keys = "read:*/amq.topic/users.{sub}.* write:*/amq.topic/users.{sub}.*"
            token = signer.token(f"{QUEUE_SCOPES} {keys}", sub=user)
            return {"username": user, "password": token}

        ann, smith = login("ann"), login("ann.smith")
        for who, foreign in (ann, "users/ann.smith"), (smith, "users/ann/smith"):
            codes = mqtt(**who).subscribe_all([(f"{foreign}/#", 1)])
            assert codes == [NOT_AUTHORIZED]
            writer = mqtt(**who)
            writer.write(writer.publish_packet(f"{foreign}/x", qos=1))
            assert writer.next_packet().reason == NOT_AUTHORIZED
        bind_as("ann", ann["password"], "users.ann.#")
        hers = mqtt.subscriber("users/ann.smith/#", 1, **smith)
        publish(mqtt, "users/ann.smith/x", "users/ann/notes.txt")
        assert_hears(hers, ["users/ann.smith/x"])
        assert waiting("the-queue") == ["users/ann/notes.txt"]

    def test_the_live_tap_goes_by_whole_levels(self, api, mqtt):
        account(api, read=OWN_LEVEL)
        with Api("ann", "secret") as ann, Live(ann) as live:
            publish(mqtt, "users/ann.smith/x", "users/ann/x")
            mqtt().publish("users/ann/end", "end")
            assert [it["payload"] for it in live.until("end")] == ["users/ann/x"]

    def test_retained_messages_are_filtered(self, api, mqtt, stomp):
        ann = account(api, read=NO_SECRETS)
        publish(mqtt, "secret/door", "the/door", retain=True)
        assert_hears(mqtt.subscriber("#", 1, **ann), ["the/door"])
        by_stomp = stomp(login="ann", passcode="secret")
        by_stomp.subscribe("/topic/#", {"x-retained": "true"})
        assert by_stomp.bodies(1) == ["the/door"]
        by_stomp.assert_quiet()
        assert_hears(mqtt.subscriber("#", 1), ["secret/door", "the/door"])

    def test_another_exchange_still_reaches_a_subscriptions_queue(self, api, stomp):
        account(api, read=OWN_LEVEL)
        with Client() as guest:
            guest.ch.queue_declare("hers", durable=True)
            guest.ch.queue_bind("hers", "amq.direct", "job")
            subscriber = stomp(login="ann", passcode="secret")
            named = {"x-queue-name": "hers", "durable": "true", "auto-delete": "false"}
            subscriber.subscribe("/topic/users.ann.#", named)
            guest.publish("amq.direct", "job", "for her")
        assert subscriber.bodies(1) == ["for her"]

    def test_a_wildcard_that_is_spelled_out_keeps_working(self, api, mqtt):
        ann = account(api, read=r"^(own|news\.#|room\.\*\.heat)$")
        publish(mqtt, "news/old", retain=True)
        client = mqtt.subscriber("own", 1, **ann)
        client.subscribe("news/#", 1)
        client.subscribe("room/+/heat", 1)
        publish(mqtt, "news/a/b", "room/1/heat")
        assert_hears(client, ["news/old", "news/a/b", "room/1/heat"])
        assert mqtt(**ann).subscribe_all([("#", 1)]) == [NOT_AUTHORIZED]

    def test_a_change_of_permissions_holds_at_once(self, api, mqtt):
        client = mqtt.subscriber("#", 1, **account(api))
        bind_as("ann", "secret", "#")
        for read, expected in (NO_SECRETS, ["open"]), (".*", ["secret/a", "open"]):
            limit(api, "ann", read)
            publish(mqtt, "secret/a", "open")
            assert_hears(client, expected)
            assert waiting("the-queue") == expected

    def test_a_change_of_permissions_may_find_expired_messages(self, api, jms):
        """The subscriber reads nothing, so what it has been dealt expires unseen."""
        account(api)
        subscriber, publisher = jms(user="ann", password="secret"), jms()
        subscriber.request(Kind.SET_CLIENT_ID, JMQClientID="ann")
        subscriber.consume("topic:news", JMQDurableName="d")

        def depths():
            return {it["name"]: it["messages"] for it in api.get("queues")}

        for _ in range(300):
            expires = time.time_ns() // 10**6 + 2000
            publisher.send("topic:news", bytes(50_000), expires=expires)
        eventually(lambda: time.time() > expires / 1000 + 0.5, "all have expired")
        api.delete("queues", "/", "mq.sys.dmq")
        limit(api, "ann", NO_SECRETS)
        eventually(lambda: depths().get("mq.sys.dmq"), "they are dead letters")

    def test_what_was_queued_under_other_rights_is_held_back(self, api, mqtt):
        ann = account(api)
        client = mqtt.lasting(receive_maximum=1, **ann)
        client.subscribe("#", 1)
        publish(mqtt, "secret/sent", "secret/queued", "open")
        client.receive(ack=False)
        client.disconnect()
        limit(api, "ann", NO_SECRETS)
        client = mqtt.lasting(client_id=client.client_id, **ann)
        assert_hears(client, ["open"])
        limit(api, "ann")
        assert_hears(client, ["secret/queued"])

    @RESTARTS
    @pytest.mark.parametrize("kind", ["account", "deleted account", "token"])
    def test_a_binding_keeps_its_makers_limits(
        self, broker, api, mqtt, signer, kind, how
    ):
        if kind == "token":
            token = signer.token(QUEUE_SCOPES + " read:*/amq.topic/users.{sub}.*")
            bind_as("", token, "users.ann.#")
        else:
            account(api, read=OWN_LEVEL)
            bind_as("ann", "secret", "users.ann.#")
        if kind == "deleted account":
            api.delete("users", "ann")
        broker.restart(how)
        publish(mqtt, "users/ann.smith/x", "users/ann/x")
        assert waiting("the-queue") == ["users/ann/x"]

    def test_binding_again_takes_nothing_from_an_earlier_maker(self, api, mqtt):
        account(api, read=NO_SECRETS)
        bind_as("guest", "guest", "#")
        bind_as("ann", "secret", "#")
        publish(mqtt, "secret/door")
        assert waiting("the-queue") == ["secret/door"]

    def test_a_binding_keeps_only_its_latest_tokens(self, mqtt, signer):
        bind_as("", signer.token(sub="first"), "users.ann.#")
        scopes = QUEUE_SCOPES + " read:*/amq.topic/users.{team}.*"
        for number in range(256):
            if number == 255:
                publish(mqtt, "users/ann.smith/before")
            token = signer.token(scopes, sub=f"worker{number}", team="ann")
            bind_as("", token, "users.ann.#")
        publish(mqtt, "users/ann.smith/after", "users/ann/x")
        assert waiting("the-queue") == ["users/ann.smith/before", "users/ann/x"]

    def test_a_renewed_token_limits_the_bindings_of_its_connection(self, mqtt, signer):
        with Client(user="", password=signer.token()) as client:
            inbox = client.consume(client.bound("amq.topic", "users.ann.#"))
            fewer = "configure:*/* read:*/* read:*/amq.topic/users.{sub}.*"
            client.conn.update_secret(signer.token(fewer), "fewer scopes")
            publish(mqtt, "users/ann.smith/x", "users/ann/x")
            assert bodies(inbox.exactly(1)) == ["users/ann/x"]

    def test_explain_names_the_binding_that_withholds(self, api):
        account(api, read=NO_SECRETS)
        bind_as("ann", "secret", "#")
        answer = api.post("explain", "/", exchange="amq.topic", routing_key="secret.a")
        (hop,) = answer.json()["hops"]
        assert [it["verdict"] for it in hop["bindings"]] == ["withheld"]


class TestSharedSubscriptions:
    FILTER, QUEUE = "$share/g/#", "mqtt-subscription-g/#:shared"

    def test_a_member_who_may_not_read_is_passed_over(self, api, mqtt):
        ann = mqtt.subscriber(self.FILTER, 1, **account(api, read=NO_SECRETS))
        other = mqtt.subscriber(self.FILTER, 1)
        secrets = [f"secret/{number}" for number in range(6)]
        publish(mqtt, *secrets)
        assert_hears(other, secrets)
        assert_hears(ann, [])

    def test_a_slash_in_a_key_parts_levels_for_each_member(self, api, mqtt, amqp):
        ann = mqtt.subscriber(self.FILTER, 1, **account(api, read=NO_SECRETS))
        other = mqtt.subscriber(self.FILTER, 1)
        for _ in range(6):
            amqp.publish("secret/door")
        assert_hears(other, ["secret/door"] * 6)
        assert_hears(ann, [])

    @RESTARTS
    def test_a_message_waits_for_a_member_who_may(self, broker, api, mqtt, how):
        other = mqtt.lasting()
        other.subscribe(self.FILTER, 1)
        other.disconnect()
        ann = account(api, read=NO_SECRETS)
        publish(mqtt, "secret/before")
        broker.restart(how)
        member = mqtt.subscriber(self.FILTER, 1, **ann)
        publish(mqtt, "secret/after", "open")
        assert_hears(member, ["open"])
        with as_ann() as client, channel_error(403, "shared subscription"):
            client.channel().basic_get(self.QUEUE)
        other = mqtt.lasting(client_id=other.client_id)
        assert_hears(other, ["secret/before", "secret/after"])

    def test_a_very_large_group_loses_and_leaks_nothing(self, api, mqtt):
        other, ann = mqtt.subscriber(self.FILTER, 1), account(api, read=NO_SECRETS)
        for _ in range(260):
            member = mqtt.lasting(**ann)
            member.subscribe(self.FILTER, 1)
            member.disconnect()
        member = mqtt.subscriber(self.FILTER, 1, **ann)
        publish(mqtt, "secret/a", "secret/b")
        assert_hears(other, ["secret/a", "secret/b"])
        assert_hears(member, [])

    def test_nothing_piles_up_that_no_member_may_read(self, api, mqtt, amqp):
        mqtt.subscriber(self.FILTER, 1, **account(api, read=NO_SECRETS))
        mqtt.subscriber(self.FILTER, 1).unsubscribe(self.FILTER)
        publish(mqtt, "secret/door")
        assert amqp.depth(self.QUEUE) == 0


class TestWriting:
    @pytest.fixture(autouse=True)
    def audience(self, broker, api):
        account(api, write=r"^ann\.")
        bind_as("guest", "guest", "#")

    def test_a_publisher_is_checked_at_each_topic_exchange(self):
        with Client() as guest, as_ann() as ann:
            fanout, headers = guest.exchange("fanout"), guest.exchange("headers")
            guest.ch.exchange_bind("amq.topic", fanout)
            guest.ch.exchange_bind("amq.topic", headers, arguments={"go": 1})
            alternate = guest.exchange(arguments={"alternate-exchange": "amq.topic"})
            for exchange, key, fields in [
                (fanout, "bob.x", {}),
                (fanout, "ann.x", {"BCC": ["bob.x"]}),
                (headers, "bob.x", {"go": 1}),
                (alternate, "bob.x", {}),
            ]:
                with as_ann() as client, channel_error(403, "topic 'bob.x'"):
                    client.publish(exchange, key, headers=fields)
            ann.publish(fanout, "ann.x", "hers")
        assert waiting("the-queue") == ["hers"]

    @pytest.mark.parametrize("way", ["binding", "alternate", "dead letter"])
    def test_a_way_that_she_made_carries_only_her_keys(self, broker, way):
        with connect("ann", "secret") as connection:
            channel = connection.channel()
            alternate = (
                {"alternate-exchange": "amq.topic"} if way == "alternate" else {}
            )
            channel.exchange_declare("hers", "fanout", arguments=alternate)
            if way == "binding":
                channel.exchange_bind("amq.topic", "hers")
            elif way == "dead letter":
                route = {"x-dead-letter-exchange": "amq.topic", "x-message-ttl": 0}
                channel.queue_declare("dying", durable=True, arguments=route)
                channel.queue_bind("dying", "hers")
        broker.restart("kill")
        with Client() as guest:
            for key in "bob.x", "ann.x":
                guest.publish("hers", key, key)
            assert guest.get("the-queue").body == b"ann.x"
            assert guest.depth("the-queue") == 0

    def test_a_slash_in_a_key_is_no_way_to_a_topic(self, api):
        limit(api, "ann", write=NO_SECRETS)
        with Client() as guest:
            guest.ch.exchange_bind("amq.topic", "amq.fanout")
        for exchange, key, headers in [
            ("amq.topic", "secret/door", {"x-retain": True}),
            ("amq.topic", "open", {"CC": ["secret/door"]}),
            ("amq.fanout", "secret/door", {}),
        ]:
            with as_ann() as ann, channel_error(403, "topic 'secret.door'"):
                ann.publish(exchange, key, headers=headers)

    @pytest.mark.parametrize("kind", ["account", "token"])
    def test_a_slash_that_is_spelled_out_keeps_working(self, api, signer, kind):
        limit(api, "ann", write="^files/")
        token = signer.token("write:*/amq.topic/files%2F*")
        with Client(user="ann", password=token if kind == "token" else "secret") as ann:
            ann.publish("amq.topic", "files/a", "hers")
        assert waiting("the-queue") == ["hers"]

    @pytest.mark.parametrize("may_pass", [True, False])
    def test_a_stored_will_has_its_tokens_rights(self, broker, mqtt, signer, may_pass):
        scopes = "write:*/amq.topic/ann.*" + (" write:*/other/*" if may_pass else "")
        mqtt(password=signer.token(scopes), will=Will("ann/x", qos=1))
        with connect() as connection:
            channel = connection.channel()
            channel.exchange_declare("other", "topic")
            channel.queue_declare("wills", durable=True)
            channel.queue_bind("wills", "other", "#")
        broker.kill()
        broker.start("mqtt.exchange = other\n")
        if may_pass:
            with Client() as guest:
                assert guest.get("wills").body == b"gone"
        else:
            eventually(lambda: "the will of" in broker.log, "the will is refused")
            assert waiting("wills") == []


def test_a_limited_member_cannot_take_a_jms_groups_messages_by_name(api, jms):
    account(api, read=NO_SECRETS)
    terms = {"JMQDurableName": "group", "JMQJMSShare": True}
    jms().consume("topic:secret.door", **terms)
    with (
        Client(user="ann", password="secret") as ann,
        channel_error(403, "a shared subscription"),
    ):
        ann.ch.basic_get("jms-durable-:group")
