"""Whose tokens count: keys in files, a provider's key set, and faulty settings."""

import base64
import hmac
import json
import os

import pytest
from certificates import authority, openssl
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from cryptography.hazmat.primitives.serialization import PublicFormat
from provider import Provider, Signer, private_pem, public_pem
from stomp_clients import HOST, eventually

RSA = rsa.generate_private_key(65537, 2048)
KEYS = {
    **dict.fromkeys(["RS256", "RS384", "RS512", "PS256", "PS384", "PS512"], RSA),
    "ES256": ec.generate_private_key(ec.SECP256R1()),
    "ES384": ec.generate_private_key(ec.SECP384R1()),
    "EdDSA": ed25519.Ed25519PrivateKey.generate(),
}
SIGNERS = [Signer(algorithm, key, algorithm) for algorithm, key in KEYS.items()]


def settings(*lines):
    lines = ["resource_server_id = rabbitmq", *lines]
    keys = "".join(f"auth_oauth2.{line}\n" for line in lines)
    return "auth_backends.1 = oauth2\n" + keys


def base64url(data):
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


@pytest.fixture
def admits(stomp):
    return lambda token: stomp.raw().login(passcode=token).command == "CONNECTED"


@pytest.fixture
def key_file(tmp_path):
    """Writes a key, and returns the line that names it."""

    def write(kid, content):
        (tmp_path / kid).write_bytes(content)
        return f"signing_keys.{kid} = {tmp_path / kid}"

    return write


@pytest.fixture
def provider(tmp_path):
    with Provider(tmp_path) as provider:
        yield provider


def trusting(provider, key="jwks_uri", path="/keys"):
    return f"{key} = {provider.url}{path}", f"https.cacertfile = {provider.authority}"


def test_every_algorithm_works_with_a_key_in_a_file(idle_broker, key_file, admits):
    files = [key_file(it.kid, public_pem(it.key)) for it in SIGNERS]
    idle_broker.start(settings(*files))
    assert [it.kid for it in SIGNERS if not admits(it.token())] == []


def test_a_key_file_may_have_each_usual_form(idle_broker, key_file, admits, tmp_path):
    private, signed = tmp_path / "private", tmp_path / "signed"
    private.write_bytes(private_pem(RSA))
    openssl("req", "-x509", "-subj", "/CN=provider", "-key", private, "-out", signed)
    forms = {
        "certificate": signed.read_bytes(),
        "pkcs1": public_pem(RSA, PublicFormat.PKCS1),
        "jwk": b"\xef\xbb\xbf" + json.dumps(SIGNERS[0].jwk(), indent=2).encode(),
        "windows": b"\xef\xbb\xbf" + public_pem(RSA).replace(b"\n", b"\r\n"),
        "commented": b"\nsubject=CN = provider\n" + signed.read_bytes().rstrip(),
    }
    files = [key_file(*form) for form in forms.items()]
    idle_broker.start(settings(*files, "default_key = pkcs1"))
    tokens = {kid: Signer(kid, RSA, "RS256").token() for kid in [*forms, None]}
    assert [kid for kid, token in tokens.items() if not admits(token)] == []


def test_a_token_does_not_choose_how_it_is_checked(idle_broker, key_file, admits):
    idle_broker.start(settings(key_file("RS256", public_pem(RSA))))
    claims = SIGNERS[0].token().split(".")[1]

    def message(algorithm):
        header = json.dumps({"alg": algorithm, "kid": "RS256"}).encode()
        return f"{base64url(header)}.{claims}"

    forged = hmac.digest(public_pem(RSA), message("HS256").encode(), "sha256")
    assert not admits(f"{message('HS256')}.{base64url(forged)}")
    assert "not one for HS256" in idle_broker.log
    assert not admits(f"{message('none')}.")


def test_only_the_listed_algorithms_count(idle_broker, key_file, admits):
    listed = ["algorithms.1 = PS256", "algorithms.2 = RS512"]
    idle_broker.start(settings(key_file("k", public_pem(RSA)), *listed))
    names = ["PS256", "RS512", "RS256"]
    assert [admits(Signer("k", RSA, n).token()) for n in names] == [True, True, False]


@pytest.mark.parametrize("key", ["jwks_uri", "jwks_url"])
def test_one_fetch_brings_keys_of_every_kind(idle_broker, provider, admits, key):
    provider.publish(*SIGNERS)
    idle_broker.start(settings(*trusting(provider, key)))
    assert [it.kid for it in SIGNERS if not admits(it.token())] == []
    assert provider.requests == ["/keys"]


def test_a_key_set_counts_only_for_what_it_says(idle_broker, provider, admits):
    secret = Signer("secret", b"s" * 32, "HS256")
    sealing = Signer("sealing")
    pinned = Signer("pinned", RSA, "RS256")
    modulus = RSA.public_key().public_numbers().n.to_bytes(257)
    keys = [
        secret.jwk(),
        sealing.jwk(use="enc"),
        {"kid": "future", "kty": "AKP"},
        7,
        pinned.jwk(alg="RS256", n=base64.urlsafe_b64encode(modulus).decode()),
    ]
    provider.pages["/keys"] = {"keys": keys}
    idle_broker.start(settings(*trusting(provider)))
    assert admits(pinned.token())
    for signer in secret, sealing, Signer("pinned", RSA, "PS256"):
        assert not admits(signer.token())


@pytest.mark.parametrize(
    ("lines", "path"),
    [
        ([], "/realm/.well-known/openid-configuration"),
        (
            ["discovery_endpoint_path = /meta", "discovery_endpoint_params.app = a&b"],
            "/realm/meta?app=a%26b",
        ),
    ],
)
def test_the_issuer_says_where_its_keys_are(idle_broker, provider, admits, lines, path):
    provider.publish(signer := Signer())
    provider.pages[path] = {"jwks_uri": f"{provider.url}/moved"}
    provider.pages["/moved"] = "/keys"
    idle_broker.start(settings(*trusting(provider, "issuer", "/realm/"), *lines))
    assert admits(signer.token(iss=f"{provider.url}/realm"))
    assert not admits(signer.token(iss=f"{provider.url}/other-realm"))
    assert provider.requests == [path, "/moved", "/keys"]


@pytest.mark.slow
def test_keys_rotate_without_a_restart(idle_broker, provider, admits, stomp):
    old, new = Signer("old"), Signer("new")
    provider.publish(old)
    idle_broker.start(settings(*trusting(provider)))
    connected = stomp(passcode=old.token())
    provider.publish(new)
    eventually(lambda: admits(new.token()), "the new key counts")
    assert provider.requests == ["/keys"] * 2
    assert not admits(old.token())
    connected.send("/topic/a")


@pytest.mark.parametrize(
    ("page", "cause"),
    [
        pytest.param(b"<html>", "not the expected JSON", id="html"),
        pytest.param(b" " * (2 << 20), "larger than", id="huge"),
        pytest.param("/missing", "404", id="missing"),
        pytest.param("/keys?key=hunter2", "redirect", id="loop"),
        pytest.param("plain", "https only", id="plain"),
        pytest.param(None, "timeout", id="silent", marks=pytest.mark.slow),
    ],
)
def test_a_faulty_provider_is_reported(
    idle_broker, provider, key_file, admits, page, cause
):
    plain = provider.url.replace("https", "http")
    provider.pages["/keys?key=hunter2"] = plain if page == "plain" else page
    local = Signer("local")
    lines = trusting(provider, path="/keys?key=hunter2")
    idle_broker.start(settings(*lines, key_file("local", public_pem(local.key))))
    assert not admits(Signer().token())
    assert f"key set at {HOST}/keys" in idle_broker.log
    assert cause in idle_broker.log
    assert "hunter2" not in idle_broker.log
    assert admits(local.token())


@pytest.mark.parametrize(
    ("certified", "trusted", "lines", "works"),
    [
        (HOST, True, [], True),
        (HOST, True, ["https.depth = 10", "https.crl_check = false"], True),
        (HOST, False, [], False),
        (HOST, False, ["https.peer_verification = verify_none"], True),
        (HOST, False, ["https.verify = verify_none"], True),
        ("127.0.0.2", True, ["https.hostname_verification = none"], False),
    ],
)
def test_the_provider_is_verified_by_the_systems_authorities(
    idle_broker, tmp_path, admits, certified, trusted, lines, works
):
    with Provider(tmp_path, certified) as provider:
        provider.publish(signer := Signer())
        store = provider.authority if trusted else authority(tmp_path).certificate
        config = settings(f"jwks_uri = {provider.url}/keys", *lines)
        idle_broker.start(config, env=os.environ | {"SSL_CERT_FILE": str(store)})
        assert admits(signer.token()) == works
        assert ("invalid peer certificate" in idle_broker.log) != works


@pytest.mark.parametrize("lasts", [-60, 600])
def test_an_authority_that_is_out_of_date_vouches_for_no_provider(
    idle_broker, provider, admits, lasts
):
    provider.publish(signer := Signer())
    provider.authority = provider.root.reissue(provider.root, lasts).certificate
    idle_broker.start(settings(*trusting(provider)))
    assert admits(signer.token()) == (lasts > 0)


@pytest.mark.parametrize(
    "line",
    [
        "resource_servers.1.id = other",
        f"oauth_providers.a.issuer = https://{HOST}",
        "default_oauth_provider = a",
        f"introspection_endpoint = https://{HOST}",
        "resource_server_type = rabbitmq",
        "scope_pattern_syntax = regex",
        "https.crl_check = true",
        "https.depth = 1",
        "algorithms.1 = none",
        "algorithms.1 = ES512",
        "scope_aliases.1.alias = lonely",
        "default_key = missing",
        f"jwks_uri = http://{HOST}",
        "verify_audience = true",
    ],
)
def test_a_setting_that_cannot_be_honoured_stops_the_start(idle_broker, key_file, line):
    config = settings(key_file("k", public_pem(RSA)), line)
    assert f"auth_oauth2.{line.split()[0]}" in idle_broker.complaint(config)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (private_pem(RSA), "openssl pkey -pubout"),
        (public_pem(rsa.generate_private_key(65537, 1024)), "1024 bits"),
        (public_pem(ec.generate_private_key(ec.SECP521R1())), "not of the kind"),
    ],
    ids=["private", "weak", "p-521"],
)
def test_a_key_that_cannot_be_used_stops_the_start(
    idle_broker, key_file, content, cause
):
    assert cause in idle_broker.complaint(settings(key_file("k", content)))
