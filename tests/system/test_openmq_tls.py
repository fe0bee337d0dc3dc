"""wssjms and ssljms, with key stores that keytool made."""

import base64
import shutil
import socket
import ssl
import time

import pytest
import websocket
from broker import ferrymq
from certificates import authority
from java import JAVA, PATIENCE, RealImqcmd, pass_jms_scenarios
from key_stores import PASSWORD, KeyStore
from openmq_clients import HOST, WAIT
from openmq_services import (
    MAPPER_PORT,
    WS_PORT,
    WSS,
    WSS_PORT,
    defining,
    mapped,
    open_socket,
    round_trip,
    status,
)

ACTIVE = {"imq.service.activelist": "wsjms,wssjms"}
REFUSED = (OSError, websocket.WebSocketConnectionClosedException)


@pytest.fixture(scope="module")
def clients(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clients")
    trusted, other = authority(folder), authority(folder)
    return {
        "authority": trusted,
        "vouched for": trusted.issue("/CN=a"),
        "imported": other.issue("/CN=b"),
        "imported, self-signed": authority(folder),
        "stranger": other.issue("/CN=b"),
    }


@pytest.fixture(scope="module", params=[("JKS", "RSA"), ("PKCS12", "EC")], ids="-".join)
def store(request, tmp_path_factory, clients):
    kind, algorithm = request.param
    path = tmp_path_factory.mktemp("etc") / "keystore"
    made = KeyStore(path, kind).with_key(algorithm)
    for name in ("authority", "imported", "imported, self-signed"):
        made.trust(clients[name])
    return made


def complaint(folder, settings):
    definitions = [f"-D{key}={value}" for key, value in (ACTIVE | settings).items()]
    done = ferrymq("config", "check", "--data-dir", folder, *definitions)
    assert done.returncode == 1
    assert PASSWORD not in done.stderr
    return done.stderr


@pytest.mark.parametrize("is_obfuscated", [False, True])
def test_a_passfile_opens_the_store(idle_broker, store, tmp_path, is_obfuscated):
    encoded = base64.b64encode(PASSWORD.encode()).decode()
    rest = f"{{1A2B4D5101F4}}=-5f3c:{encoded}" if is_obfuscated else f"={PASSWORD}"
    (tmp_path / "secrets").write_text(f"imq.keystore.password{rest}\r\n")
    settings = ACTIVE | {"imq.etchome": store.path.parent}
    command = defining(idle_broker, settings, "-passfile", tmp_path / "secrets")
    idle_broker.start(command=command)
    round_trip(WSS, tls=store.trusting())
    assert mapped()[1]["wssjms"] == ("wss", WSS_PORT)


def test_files_are_found_from_the_properties_file(idle_broker, store, tmp_path):
    (tmp_path / "tls").mkdir()
    shutil.copy(store.path, tmp_path / "tls")
    (tmp_path / "passfile").write_text("imq.keystore.password=outdated")
    (tmp_path / "config.properties").write_text(
        "imq.passfile.enabled=true\nimq.keystore.file.dirpath=${imq.etchome}${/}tls\n"
    )
    command = defining(
        idle_broker, ACTIVE, "--properties", tmp_path / "config.properties"
    )
    assert "the password does not open it" in ferrymq(*command[1:]).stderr
    idle_broker.start(command=[*command, f"-Dimq.keystore.password={PASSWORD}"])
    round_trip(WSS, tls=store.trusting())


def test_each_path_is_tied_to_its_listener_and_its_origins(idle_broker, store):
    origins = {"imq.wssjms.allowedOrigins": "http://app.example"}
    idle_broker.start(command=defining(idle_broker, ACTIVE | store.settings | origins))
    tls = store.trusting()
    assert status(f"ws://{HOST}:{WS_PORT}/wssjms/mqstomp") == 404
    assert status(f"wss://{HOST}:{WSS_PORT}/wsjms/mqstomp", tls=tls) == 404
    assert status(f"{WSS}/mqstomp", tls=tls, origin="http://app.example") == 101
    assert status(f"{WSS}/mqstomp", tls=tls, origin="https://other.example") == 404


@pytest.mark.parametrize("version", ["TLSv1_2", "TLSv1_3"])
def test_a_client_certificate_is_demanded(idle_broker, store, clients, version):
    def showing(name):
        context = store.trusting(clients.get(name))
        context.maximum_version = ssl.TLSVersion[version]
        return context

    demand = {"imq.wssjms.wss.requireClientAuth": "true"}
    idle_broker.start(command=defining(idle_broker, ACTIVE | store.settings | demand))
    for name in ("vouched for", "imported", "imported, self-signed"):
        round_trip(WSS, tls=showing(name))
    for name in ("stranger", "none"):
        with pytest.raises(REFUSED):
            open_socket(f"{WSS}/mqstomp", tls=showing(name))


def test_ssljms_has_a_free_port_that_the_mapper_lists(idle_broker, store):
    active = {"imq.service.activelist": "ssljms,ssladmin"}
    idle_broker.start(command=defining(idle_broker, active | store.settings))
    protocol, port = mapped()[1]["ssljms"]
    plain = socket.create_connection((HOST, port), WAIT)
    with store.trusting().wrap_socket(plain, server_hostname=HOST) as secure:
        assert (protocol, secure.version()) == ("tls", "TLSv1.3")


def test_a_renewed_store_is_taken_up(idle_broker, store, tmp_path):
    renewed = KeyStore(tmp_path / "keystore", store.kind).with_key()
    later = renewed.path.read_bytes()
    shutil.copy(store.path, renewed.path)
    idle_broker.start(command=defining(idle_broker, ACTIVE | renewed.settings))

    def connect_until(report, tls):
        deadline = time.monotonic() + WAIT
        while report not in idle_broker.log:
            assert time.monotonic() < deadline
            status(f"{WSS}/mqstomp", tls=tls)
            time.sleep(0.05)

    renewed.path.write_bytes(later[:100])
    connect_until("keeping the TLS files", store.trusting())
    renewed.path.write_bytes(later)
    either = store.trusting()
    either.load_verify_locations(cadata=renewed.certificate)
    connect_until("took up renewed", either)
    round_trip(WSS, tls=renewed.trusting())


def test_a_store_that_cannot_be_used_says_why(store, tmp_path):
    def with_bytes(content):
        (tmp_path / "other").write_bytes(content)
        return store.settings | {"imq.keystore.file.name": tmp_path / "other"}

    wrong = store.settings | {"imq.keystore.password": "wrong"}
    assert "the password does not open it" in complaint(tmp_path, wrong)
    assert "needs imq.keystore.password" in complaint(tmp_path, {})
    missing = store.settings | {"imq.keystore.file.name": "missing"}
    assert f"cannot read {store.path.parent}/missing" in complaint(tmp_path, missing)
    pem = with_bytes(store.certificate.encode())
    assert "not a JKS or PKCS #12 key store" in complaint(tmp_path, pem)
    damaged = with_bytes(store.path.read_bytes()[:30] + b"\xff" * 500)
    assert f"cannot use {tmp_path}/other" in complaint(tmp_path, damaged)


def test_a_store_without_a_usable_key_says_why(tmp_path, clients):
    store = KeyStore(tmp_path / "keystore", "JKS")
    store.trust(clients["authority"])
    assert "holds no private key" in complaint(tmp_path, store.settings)
    store.with_key(key_password="another one")
    assert "has a password of its own" in complaint(tmp_path, store.settings)


@pytest.mark.slow
@pytest.mark.timeout(2 * PATIENCE)
@pytest.mark.parametrize(
    "address",
    [f"mqwss://{HOST}:{WSS_PORT}/wssjms", f"mq://{HOST}:{MAPPER_PORT}/ssljms"],
    ids=["mqwss", "ssljms"],
)
def test_open_mqs_own_client(idle_broker, tmp_path, address):
    store = KeyStore(tmp_path / "keystore", "PKCS12").with_key()
    settings = store.settings | {"imq.service.activelist": "ssljms,wssjms"}
    idle_broker.start(command=defining(idle_broker, settings))
    pass_jms_scenarios(address, *store.trusting_in_java())


@pytest.mark.slow
@pytest.mark.timeout(2 * PATIENCE)
def test_open_mqs_own_imqcmd(idle_broker, tmp_path):
    store = KeyStore(tmp_path / "keystore", "PKCS12").with_key()
    settings = store.settings | {"imq.service.activelist": "ssladmin"}
    idle_broker.start(command=defining(idle_broker, settings))
    imqcmd = RealImqcmd(tmp_path, MAPPER_PORT, java=[*JAVA, *store.trusting_in_java()])
    assert "Successfully listed" in imqcmd("list", "dst", "-secure")
