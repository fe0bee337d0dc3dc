"""Certificates that their authority has revoked."""

import datetime
import functools
import http.server
import subprocess
import threading

import pytest
from certificates import TlsLink, authority, openssl, tls_settings
from stomp_clients import HOST, OFFSET, Closed, eventually

STOMPS = 61614 + OFFSET


@pytest.fixture
def ca(tmp_path):
    return authority(tmp_path)


@pytest.fixture
def lists(tmp_path):
    (folder := tmp_path / "lists").mkdir()
    return folder


@pytest.fixture
def start(idle_broker, ca, lists):
    in_folder = {"crl_sources.1": "dir", "crl_sources.1.path": lists}

    def start(check, trusted=ca, sources=in_folder):
        tls = tls_settings(ca.server(), trusted, crl_check=check, **sources)
        return idle_broker.start(f"stomp.listeners.ssl.default = 61614\n{tls}")

    return start


@pytest.fixture
def gets_in(stomp, ca):
    def gets_in(client):
        try:
            link = TlsLink(STOMPS, ca.trusting(client))
            return stomp.raw(link).login().command == "CONNECTED"
        except (OSError, Closed):
            return False

    return gets_in


def test_a_new_list_counts_without_a_restart(start, ca, lists, gets_in, stomp):
    ann, bob = ca.issue("/CN=ann"), ca.issue("/CN=bob")
    (lists / "a.r0").write_bytes(ca.revocation_list())
    broker = start("true")
    context = ca.trusting(bob)
    first = TlsLink(STOMPS, context)
    assert stomp.raw(first).login().command == "CONNECTED"
    (lists / "a.r0").write_bytes(ca.revocation_list(bob))
    eventually(lambda: not gets_in(bob), "bob is refused")
    assert "the certificate of CN=bob is revoked" in broker.log
    with pytest.raises((OSError, Closed)):
        stomp.raw(TlsLink(STOMPS, context, session=first.sock.session)).login()
    (lists / "a.r0").write_bytes(ca.revocation_list() + ca.revocation_list(bob)[:100])
    eventually(
        lambda: gets_in(ann) and "cannot read a revocation" in broker.log, "it is read"
    )
    assert gets_in(ann) and not gets_in(bob)


@pytest.mark.parametrize("is_shown", [True, False])
@pytest.mark.parametrize(("check", "passes"), [("true", False), ("peer", True)])
def test_a_revoked_intermediate(start, ca, lists, gets_in, is_shown, check, passes):
    revoked, sound = ca.intermediate(), ca.intermediate()
    whole = [
        ca.revocation_list(revoked),
        revoked.revocation_list(),
        sound.revocation_list(),
    ]
    (lists / "all.pem").write_bytes(b"".join(whole))
    start(check, ca if is_shown else ca.followed_by(revoked, sound))
    for issuer, expected in [(sound, True), (revoked, passes)]:
        client = issuer.issue("/CN=ann")
        assert gets_in(client.followed_by(issuer) if is_shown else client) == expected


@pytest.mark.parametrize(("check", "passes"), [("true", False), ("best_effort", True)])
def test_a_list_that_is_old_or_forged_vouches_for_nobody(
    start, ca, lists, gets_in, tmp_path, check, passes
):
    ann, bob = ca.issue("/CN=ann"), ca.issue("/CN=bob")
    (lists / "old").write_bytes(
        ca.revocation_list(bob, lasts=datetime.timedelta(hours=-1))
    )
    forger = type(ca)(ca.certificate, authority(tmp_path).key)
    (lists / "forged").write_bytes(forger.revocation_list())
    broker = start(check)
    assert (gets_in(ann), gets_in(bob)) == (passes, False)
    assert ("there is no current revocation list" in broker.log) != passes


def test_a_list_of_version_1_as_openssl_writes_it(start, ca, lists, gets_in, tmp_path):
    ann, bob = ca.issue("/CN=ann"), ca.issue("/CN=bob")
    (index := tmp_path / "index").touch()
    config = f"[ca]\ndefault_ca = a\n[a]\ndatabase = {index}\ndefault_md = sha512\n"
    (tmp_path / "ca.cnf").write_text(config)
    signing = [
        "-config",
        tmp_path / "ca.cnf",
        "-cert",
        ca.certificate,
        "-keyfile",
        ca.key,
    ]
    openssl("ca", *signing, "-revoke", bob.certificate)
    openssl("ca", *signing, "-gencrl", "-crldays", "1", "-out", lists / "list.pem")
    show = ["openssl", "crl", "-noout", "-text", "-in", lists / "list.pem"]
    assert b"Version 1 " in subprocess.check_output(show)
    start("true")
    assert (gets_in(ann), gets_in(bob)) == (True, False)


def test_a_list_is_fetched_once_and_only_for_a_trusted_certificate(
    start, ca, lists, gets_in, tmp_path
):
    fetched = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_request(self, *_):
            fetched.append(self.path)

    handler = functools.partial(Handler, directory=lists)
    with http.server.HTTPServer((HOST, 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        try:
            at = f"http://{HOST}:{server.server_port}/{{}}".format
            ann, bob = (ca.issue(f"/CN={it}", list_at=at("ca.crl")) for it in "ab")
            (lists / "ca.crl").write_bytes(ca.revocation_list(bob, as_der=True))
            start("true", sources={})
            assert not gets_in(authority(tmp_path).issue("/CN=c", list_at=at("other")))
            assert not gets_in(ca.issue("/CN=d", list_at=at("missing")))
            assert [gets_in(it) for it in (ann, bob, ann)] == [True, False, True]
        finally:
            server.shutdown()
    assert fetched == ["/missing", "/ca.crl"]


def test_the_sources_in_advanced_config(start, ca, lists, gets_in, tmp_path):
    cache = f'{{ssl_crl_hash_dir, {{internal, [{{dir, "{lists}"}}]}}}}'
    config = f"[{{rabbit, [{{ssl_options, [{{crl_cache, {cache}}}]}}]}}]."
    (tmp_path / "advanced.config").write_text(config)
    (lists / "a.r0").write_bytes(ca.revocation_list())
    start("true", sources={})
    assert gets_in(ca.issue("/CN=ann"))
