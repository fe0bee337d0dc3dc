"""TLS on every listener, with real clients, and logging in by certificate."""

import json
import os
import queue
import shutil
import ssl
import subprocess
import urllib.request

import paho.mqtt.publish
import pika
import pytest
import stomp as stomp_py
import websocket
from certificates import Identity, TlsLink, authority, openssl, tls_settings
from mqtt_clients import V5
from pika.exceptions import AMQPConnectionError
from stomp_clients import HOST, OFFSET, WAIT, Closed, TcpLink, eventually

AMQPS, MQTTS, STOMPS = (port + OFFSET for port in (5671, 8883, 61614))
LISTENERS = """\
listeners.ssl.default = 5671
mqtt.listeners.ssl.default = 8883
stomp.listeners.ssl.default = 61614
"""
BY_CERTIFICATE = """\
auth_mechanisms.1 = PLAIN
auth_mechanisms.2 = EXTERNAL
mqtt.ssl_cert_login = true
stomp.ssl_cert_login = true
mqtt.allow_anonymous = false
anonymous_login_user = none
"""
ALICE = (
    "EMAILADDRESS=a@example.com,CN=alice,SERIALNUMBER=12,UID=u1,"
    r"OU=a\+b,O=M\C3\BCller\, Ltd.,L=x,ST=B,C=DE,DC=org"
)
"""Her subject, as RabbitMQ 4.2.5 names the user."""


@pytest.fixture(scope="module")
def ca(tmp_path_factory):
    return authority(tmp_path_factory.mktemp("certificates"))


@pytest.fixture(scope="module")
def server(ca):
    return ca.server()


@pytest.fixture(scope="module")
def alice(ca):
    names = "DNS:one.example,DNS:two.example,email:a@example.com,URI:spiffe://example/a"
    place = r"/DC=org/C=DE/ST=B/L=x/O=Müller, Ltd./OU=a\+b"
    person = "/UID=u1/serialNumber=12/CN=alice/emailAddress=a@example.com"
    return ca.issue(place + person, names)


def amqps(context, **options):
    options["ssl_options"] = pika.SSLOptions(context, HOST)
    return pika.BlockingConnection(pika.ConnectionParameters(HOST, AMQPS, **options))


def external(context):
    return amqps(context, credentials=pika.credentials.ExternalCredentials())


def gets_in(stomp, context):
    """TLS 1.3 tells a client of its refusal only after the handshake."""
    try:
        return stomp.raw(TlsLink(STOMPS, context)).login().command == "CONNECTED"
    except (OSError, Closed):
        return False


def shown(context):
    with TlsLink(STOMPS, context).sock as sock:
        return sock.getpeercert(binary_form=True)


def mosquitto_pub(ca, *arguments):
    place = ["-h", HOST, "-p", str(MQTTS), "--cafile", ca.certificate]
    command = ["mosquitto_pub", *place, "-q", "1", "-t", "t", "-m", "m", *arguments]
    return subprocess.run(command, timeout=WAIT, check=False).returncode


def stomp_py_sends(ca, body, client=None, *login):
    connection = stomp_py.Connection12([(HOST, STOMPS)], vhost="/")
    files = {"cert_file": client.certificate, "key_file": client.key} if client else {}
    connection.set_ssl([(HOST, STOMPS)], ca_certs=str(ca.certificate), **files)
    receipts = queue.Queue()
    listener = stomp_py.ConnectionListener()
    listener.on_receipt = receipts.put
    connection.set_listener("", listener)
    connection.connect(*login, wait=True)
    connection.send("/topic/t", body, receipt="sent")
    receipts.get(timeout=WAIT)
    connection.disconnect()


def test_amqp_mqtt_and_stomp(idle_broker, ca, server, amqp):
    idle_broker.start(LISTENERS + tls_settings(server))
    assert f"MQTT        {HOST}:{MQTTS} (TLS)" in idle_broker.banner
    inbox = amqp.queue("t")
    assert mosquitto_pub(ca) == 0
    stomp_py_sends(ca, "from stomp", None, "guest", "guest")
    with amqps(ca.trusting()) as connection:
        channel = connection.channel()
        assert [channel.basic_get(inbox)[2] for _ in "12"] == [b"m", b"from stomp"]


def test_websockets(idle_broker, ca, server, amqp):
    families = ("web_mqtt.ssl", "web_stomp.ssl")
    tls = "".join(tls_settings(server, family=it) for it in families)
    idle_broker.start(tls + "web_mqtt.ws_path = /mqtt")
    url = f"wss://{HOST}:{15673 + OFFSET}/ws"
    assert url in idle_broker.banner
    page = websocket.create_connection(url, WAIT, sslopt={"context": ca.trusting()})
    page.send("CONNECT\n\n\0SUBSCRIBE\ndestination:/topic/t\nreceipt:r\n\n\0")
    assert [page.recv().split()[0] for _ in "12"] == ["CONNECTED", "RECEIPT"]
    paho.mqtt.publish.single(
        *("t", "over wss", 1),
        hostname=HOST,
        port=15676 + OFFSET,
        tls=ca.trusting(),
        transport="websockets",
    )
    assert "over wss" in page.recv()
    page.close()


def test_management_and_metrics(idle_broker, ca, server, alice):
    idle_broker.start(
        tls_settings(server, family="management.ssl")
        + tls_settings(server, ca, family="prometheus.ssl")
    )
    assert f":{15672 + OFFSET}" not in idle_broker.banner

    def get(port, path, context):
        login = {"Authorization": "Basic Z3Vlc3Q6Z3Vlc3Q="}
        url = f"https://{HOST}:{port + OFFSET}{path}"
        request = urllib.request.Request(url, headers=login)
        with urllib.request.urlopen(request, timeout=WAIT, context=context) as answer:
            return answer.read()

    listeners = json.loads(get(15671, "/api/overview", ca.trusting()))["listeners"]
    ports = {it["protocol"]: it["port"] - OFFSET for it in listeners}
    assert (ports["https"], ports["https/prometheus"]) == (15671, 15691)
    assert b"rabbitmq_" in get(15691, "/metrics", ca.trusting(alice))
    with pytest.raises(OSError):
        get(15691, "/metrics", ca.trusting())


@pytest.mark.parametrize("size", [150_000, 200_000, 260_000, 5_000_000])
def test_the_end_of_a_message_reaches_a_slow_reader(
    idle_broker, ca, server, stomp, amqp, size
):
    small = "stomp.tcp_listen_options.sndbuf = 4096\n"
    idle_broker.start(LISTENERS + tls_settings(server) + small)
    reader, body = stomp.raw(TlsLink(STOMPS, ca.trusting())), os.urandom(size)
    reader.login()
    reader.subscribe("/topic/t")
    amqp.publish("t", body)
    assert reader.message().body == body


def test_long_payloads_reach_a_slow_mqtt_reader(idle_broker, ca, server, mqtt):
    small = "mqtt.tcp_listen_options.sndbuf = 4096\n"
    idle_broker.start(LISTENERS + tls_settings(server) + small)
    reader, writer = mqtt.raw(V5, TlsLink(MQTTS, ca.trusting())), mqtt()
    reader.connect()
    reader.subscribe("t")
    payloads = [os.urandom(size) for size in (20_000, 5, 260_000, 70_000) * 3]
    writer.write(b"".join(writer.publish_packet("t", it) for it in payloads))
    assert [reader.receive().payload for _ in payloads] == payloads


def test_what_a_client_sent_counts_though_it_never_closed_tls(
    idle_broker, ca, server, mqtt
):
    idle_broker.start(LISTENERS + tls_settings(server))
    reader, writer = mqtt.subscriber("t"), mqtt.raw(V5, TlsLink(MQTTS, ca.trusting()))
    writer.connect()
    writer.write(writer.publish_packet("t", "last") * 500)
    writer.close()
    assert reader.payloads(500) == ["last"] * 500


@pytest.mark.parametrize("is_required", [True, False])
def test_client_certificates(
    idle_broker, ca, server, alice, stomp, tmp_path, is_required
):
    optional = {} if is_required else {"fail_if_no_peer_cert": "false"}
    idle_broker.start(LISTENERS + tls_settings(server, ca, **optional))
    assert gets_in(stomp, ca.trusting(alice))
    assert gets_in(stomp, ca.trusting()) != is_required
    assert not gets_in(stomp, ca.trusting(authority(tmp_path).issue("/CN=alice")))
    eventually(lambda: "UnknownIssuer" in idle_broker.log, "the refusal is logged")


def test_an_authority_that_is_out_of_date_vouches_for_nobody(
    idle_broker, ca, server, stomp, tmp_path
):
    old_root = authority(tmp_path)
    expired, renewed, good = (ca.intermediate() for _ in range(3))
    below_expired, below_old_root = expired.intermediate(), old_root.intermediate()
    bundle = ca.followed_by(
        old_root.reissue(old_root, -60),
        *(ca.reissue(it, -60) for it in (expired, renewed)),
        *(renewed, good, below_expired, below_old_root),
    )
    idle_broker.start(LISTENERS + tls_settings(server, bundle))
    for issuer in expired, below_expired, old_root, below_old_root:
        assert not gets_in(stomp, ca.trusting(issuer.issue("/CN=a")))
    for issuer in ca, renewed, good:
        assert gets_in(stomp, ca.trusting(issuer.issue("/CN=a")))
    assert idle_broker.log.count("is out of date") == 5


@pytest.mark.slow
def test_an_authority_expires_while_the_broker_runs(idle_broker, ca, server, stomp):
    middle = ca.intermediate()
    context = ca.trusting(middle.issue("/CN=a"))
    bundle = ca.followed_by(ca.reissue(middle, 4))
    idle_broker.start(LISTENERS + tls_settings(server, bundle))
    first = stomp.raw(TlsLink(STOMPS, context))
    assert first.login().command == "CONNECTED"
    eventually(lambda: not gets_in(stomp, context), "the authority expires")
    resumed = stomp.raw(TlsLink(STOMPS, context, session=first.link.sock.session))
    assert resumed.link.sock.session_reused
    with pytest.raises((OSError, Closed)):
        resumed.login()


def test_depth(idle_broker, ca, server, stomp):
    idle_broker.start(LISTENERS + tls_settings(server, ca, depth=1))
    upper = ca.intermediate()
    lower = upper.intermediate()
    assert gets_in(stomp, ca.trusting(upper.issue("/CN=a").followed_by(upper, ca)))
    deep = lower.issue("/CN=a").followed_by(lower, upper)
    assert not gets_in(stomp, ca.trusting(deep))


@pytest.mark.parametrize(
    ("lines", "user"),
    [
        ("", ALICE),
        ("ssl_cert_login_from = common_name", "alice"),
        (
            "ssl_cert_login_from = subject_alternative_name\nssl_cert_login_san_index = 1",
            "two.example",
        ),
        (
            "ssl_cert_login_from = subject_alternative_name\nssl_cert_login_san_type = uri",
            "spiffe://example/a",
        ),
    ],
)
def test_login_by_certificate(idle_broker, ca, server, alice, lines, user):
    tls = LISTENERS + tls_settings(server, ca) + BY_CERTIFICATE
    idle_broker.start(f"{tls}default_user = {user}\ndefault_pass = unused\n{lines}")
    with external(ca.trusting(alice)) as connection:
        channel = connection.channel()
        channel.confirm_delivery()
        channel.queue_declare("q", durable=True)
        channel.queue_bind("q", "amq.topic", "t")
        channel.basic_publish("", "q", "amqp", pika.BasicProperties(user_id=user))
        assert mosquitto_pub(ca, "--cert", alice.certificate, "--key", alice.key) == 0
        stomp_py_sends(ca, "stomp", alice)
        bodies = [channel.basic_get("q")[2] for _ in "123"]
        assert bodies == [b"amqp", b"m", b"stomp"]


def test_a_certificate_is_no_login_without_its_user(
    idle_broker, ca, server, alice, stomp, mqtt
):
    idle_broker.start(LISTENERS + tls_settings(server, ca) + BY_CERTIFICATE)
    context = ca.trusting(alice)
    with pytest.raises(AMQPConnectionError, match="403"):
        external(context)
    nameless = mqtt.raw(V5, TlsLink(MQTTS, context))
    assert nameless.connect(username=None, password=None).reason == 0x86
    nameless = stomp.raw(TlsLink(STOMPS, context))
    assert nameless.login(login=None, passcode=None).command == "ERROR"


def test_a_certificate_is_no_login_unless_the_settings_say_so(
    idle_broker, ca, server, alice, stomp, mqtt
):
    user = "ssl_cert_login_from = common_name\ndefault_user = alice\n"
    idle_broker.start(LISTENERS + tls_settings(server, ca) + user)
    context = ca.trusting(alice)
    with pytest.raises(AMQPConnectionError):
        external(context)
    nameless = mqtt.raw(V5, TlsLink(MQTTS, context))
    assert nameless.connect(username=None, password=None).reason == 0x86
    nameless = stomp.raw(TlsLink(STOMPS, context))
    assert nameless.login(login=None, passcode=None).command == "ERROR"


def test_a_client_id_from_the_certificate(idle_broker, ca, server, alice, mqtt):
    idle_broker.start(
        LISTENERS
        + tls_settings(server, ca)
        + BY_CERTIFICATE
        + "ssl_cert_login_from = common_name\ndefault_user = alice\n"
        + "mqtt.ssl_cert_client_id_from = subject_alternative_name\n"
        + "mqtt.ssl_cert_login_san_type = email\n"
    )
    for client_id, reason in [("a@example.com", 0), ("one.example", 0x85)]:
        client = mqtt.raw(V5, TlsLink(MQTTS, ca.trusting(alice)))
        assert client.connect(client_id, username=None, password=None).reason == reason
        client = mqtt.raw(V5, TlsLink(MQTTS, ca.trusting(alice)))
        assert client.connect(client_id, username="alice").reason == reason
    assert mqtt.raw().connect("any", username="alice").reason == 0


@pytest.mark.parametrize(
    ("offered", "other"), [("TLSv1.2", "TLSv1_3"), ("TLSv1.3", "TLSv1_2")]
)
def test_versions(idle_broker, ca, server, stomp, offered, other):
    versions = {"versions.1": offered.lower(), "versions.2": "tlsv1.1"}
    idle_broker.start(LISTENERS + tls_settings(server, **versions))
    assert "ssl_options.versions.2 has no effect" in idle_broker.log
    context = ca.trusting()
    assert stomp.raw(TlsLink(STOMPS, context)).link.sock.version() == offered
    context.minimum_version = context.maximum_version = ssl.TLSVersion[other]
    assert not gets_in(stomp, context)


def test_ciphers(idle_broker, ca, server, stomp):
    names = ["AES128-SHA", "ECDHE-ECDSA-CHACHA20-POLY1305"]
    names += ["ECDHE-ECDSA-AES256-GCM-SHA384"]
    ciphers = {f"ciphers.{rank}": it for rank, it in enumerate(names, 8)}
    idle_broker.start(
        LISTENERS + tls_settings(server, honor_cipher_order="true", **ciphers)
    )
    context = ca.trusting()
    assert stomp.raw(TlsLink(STOMPS, context)).link.sock.cipher()[0] == names[1]
    context.set_ciphers("ECDHE-ECDSA-AES128-GCM-SHA256")
    assert not gets_in(stomp, context)


@pytest.mark.parametrize("reuses", [True, False])
def test_resuming_a_session(idle_broker, ca, server, stomp, reuses):
    idle_broker.start(LISTENERS + tls_settings(server, reuse_sessions=reuses))
    context = ca.trusting()
    first = stomp.raw(TlsLink(STOMPS, context))
    first.login()
    second = stomp.raw(TlsLink(STOMPS, context, session=first.link.sock.session))
    assert second.link.sock.session_reused == reuses


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
def test_a_session_resumes_after_many_other_clients(
    idle_broker, ca, server, stomp, version
):
    idle_broker.start(LISTENERS + tls_settings(server))
    context = ca.trusting()
    context.maximum_version = version
    first = stomp.raw(TlsLink(STOMPS, context))
    first.login()
    for _ in range(300):
        shown(context)
    second = stomp.raw(TlsLink(STOMPS, context, session=first.link.sock.session))
    assert second.link.sock.session_reused


def test_the_servers_chain_is_completed_from_the_authorities(idle_broker, ca, stomp):
    middle = ca.intermediate()
    bundle = ca.followed_by(ca.reissue(middle, -60), middle).certificate
    idle_broker.start(LISTENERS + tls_settings(middle.server(), cacertfile=bundle))
    assert gets_in(stomp, ca.trusting())


@pytest.mark.parametrize(
    ("kind", "conversion"),
    [
        ("rsa", ["pkey", "-traditional"]),
        ("ec", ["pkey", "-traditional"]),
        ("rsa", ["pkcs8", "-topk8", "-passout", "pass:s3cret"]),
    ],
)
def test_forms_of_keys(idle_broker, ca, stomp, tmp_path, kind, conversion):
    server, both = ca.server(kind), tmp_path / "both.pem"
    openssl(*conversion, "-in", server.key, "-out", both)
    text = f"\ufeff{both.read_text()}a remark\n{server.certificate.read_text()}"
    both.write_text(text, newline="\r\n")
    idle_broker.start(
        f"{LISTENERS}ssl_options.certfile = both.pem\nssl_options.password = s3cret"
    )
    assert gets_in(stomp, ca.trusting())


def test_a_server_certificate_of_version_1(idle_broker, ca, server, stomp, tmp_path):
    """`openssl x509 -req` made these until OpenSSL 3.2, so tutorials still yield them."""
    request, old = tmp_path / "request", Identity(tmp_path / "old.pem", server.key)
    subject = ["-config", "/dev/null", "-subj", "/CN=localhost"]
    openssl("req", "-new", *subject, "-key", old.key, "-out", request)
    issuer = ["-CA", ca.certificate, "-CAkey", ca.key]
    openssl("x509", "-req", "-in", request, *issuer, "-out", old.certificate)
    idle_broker.start(LISTENERS + tls_settings(old))
    context = ca.trusting()
    context.check_hostname, context.verify_flags = False, ssl.VERIFY_DEFAULT
    assert gets_in(stomp, context)


def test_files_that_cannot_serve_stop_the_start(idle_broker, ca, server, tmp_path):
    sealed, old = tmp_path / "sealed", tmp_path / "old"
    encrypt = ["pkey", "-in", server.key, "-aes128", "-passout", "pass:right"]
    openssl(*encrypt, "-out", sealed)
    openssl(*encrypt, "-traditional", "-out", old)
    for more, cause in [
        ({"certfile": tmp_path / "gone"}, f"cannot read {tmp_path}/gone"),
        ({"certfile": server.key}, "holds no certificate"),
        ({"keyfile": ca.key}, "is not that of the first certificate"),
        ({"keyfile": sealed}, "no password is set"),
        ({"keyfile": sealed, "password": "s3cret"}, "the password does not open"),
        ({"keyfile": old, "password": "right"}, "openssl pkcs8 -topk8"),
        ({"verify": "verify_peer"}, "needs ssl_options.cacertfile"),
        ({"fail_if_no_peer_cert": "true"}, "needs ssl_options.verify"),
        ({"versions.1": "tlsv1.1"}, "nothing to offer"),
        ({"ciphers.1": "AES128-SHA"}, "nothing to offer"),
    ]:
        line = idle_broker.complaint(LISTENERS + tls_settings(server, **more))
        assert cause in line
        assert "s3cret" not in line
    assert "needs ssl_options.certfile" in idle_broker.complaint(LISTENERS)


@pytest.mark.slow
def test_renewed_files_are_taken_up_once_they_are_whole(
    idle_broker, ca, server, alice, stomp, tmp_path
):
    live = Identity(tmp_path / "cert.pem", tmp_path / "key.pem")
    trusted = Identity(tmp_path / "ca.pem", None)
    shutil.copy(server.certificate, live.certificate)
    shutil.copy(server.key, live.key)
    trusted.certificate.symlink_to(ca.certificate)
    idle_broker.start(LISTENERS + tls_settings(live, trusted))
    context, renewed = ca.trusting(alice), ca.server()
    older = stomp.raw(TlsLink(STOMPS, context))
    older.login()

    def keeps_the_old_one(cause):
        assert shown(context) == server.der
        return cause in idle_broker.log

    live.certificate.write_text(renewed.followed_by(ca).certificate.read_text()[:-200])
    eventually(lambda: keeps_the_old_one("cut short"), "half a file is noticed")
    shutil.copy(renewed.certificate, live.certificate)
    eventually(lambda: keeps_the_old_one("is not that of"), "half a pair is noticed")
    shutil.copy(renewed.key, live.key)
    eventually(lambda: shown(context) == renewed.der, "the new pair is shown")
    assert idle_broker.log.count("keeping the TLS files") == 2

    successor = authority(tmp_path)
    trusted.certificate.unlink()
    trusted.certificate.symlink_to(successor.certificate)
    newcomer = ca.trusting(successor.issue("/CN=bob"))
    eventually(lambda: gets_in(stomp, newcomer), "the new authority counts")
    assert not gets_in(stomp, context)
    older.send("/topic/t")


def test_a_handshake_that_stalls_or_is_not_tls_is_ended(idle_broker, server, stomp):
    idle_broker.start(LISTENERS + tls_settings(server) + "stomp.login_timeout = 300")
    stalled, plain = stomp.raw(TcpLink(STOMPS)), stomp.raw(TcpLink(STOMPS))
    stalled.write(b"\x16\x03\x01\x02\x00")
    plain.transmit("CONNECT")
    assert stalled.until_closed() == plain.until_closed() == []
    for cause in ["the handshake took too long", "TLS failed"]:
        eventually(lambda cause=cause: cause in idle_broker.log, "it is logged")


def test_a_stalled_handshake_does_not_hold_up_a_stop(idle_broker, ca, server, stomp):
    idle_broker.start(LISTENERS + tls_settings(server) + "stomp.login_timeout = 60000")
    stomp.raw(TcpLink(STOMPS))
    connected = stomp.raw(TlsLink(STOMPS, ca.trusting()))
    connected.login()
    idle_broker.stop()
    assert "shutting down" in connected.error().text
