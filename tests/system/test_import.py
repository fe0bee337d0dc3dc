"""What a PUT of a user, or an import of definitions, makes of the fields that it leaves out."""

import base64
import hashlib

import pytest
from amqp_clients import QUORUM
from api_client import Api
from commands import Commands


def hashed(algorithm, password="secret"):
    digest = hashlib.new(algorithm, b"salt" + password.encode()).digest()
    return base64.b64encode(b"salt" + digest).decode()


def logs_in(user):
    with Api(user, "secret") as client:
        return client.status("GET", "whoami") == 200


@pytest.mark.parametrize("fields", [{}, {"password_hash": None}, {"password": None}])
def test_a_user_without_a_password_loses_the_old_one(broker, api, fields):
    put, imported = api.user("management"), api.user("management")
    api.put("users", put, tags="management", **fields)
    api.post("definitions", users=[{"name": imported, "tags": "management", **fields}])
    assert not logs_in(put)
    assert not logs_in(imported)


def test_new_tags_keep_the_password_and_a_new_password_the_tags(broker, api):
    user, ferrymq = api.user(), Commands(broker.data)
    ferrymq("set_user_tags", user, "monitoring")
    assert logs_in(user)
    ferrymq("change_password", user, "another")
    assert api.get("users", user)["tags"] == ["monitoring"]
    assert api.status("PUT", "users", "nobody", "tags", json={"tags": ""}) == 404
    assert api.status("GET", "users", "nobody") == 404
    with Api(user, "another") as client:
        promotion = {"tags": "administrator"}
        assert client.status("PUT", "users", user, "tags", json=promotion) == 401


@pytest.mark.parametrize(
    ("configured", "algorithm"),
    [
        ("rabbit_password_hashing_sha512", "sha512"),
        ("rabbit_password_hashing_md5", "md5"),
        ("argon2id", "sha256"),
    ],
)
def test_a_hash_is_of_the_configured_algorithm(idle_broker, api, configured, algorithm):
    broker = idle_broker.start(f"password_hashing_module = {configured}\n")
    account = {"password_hash": hashed(algorithm), "tags": "management"}
    own = {**account, "password_hash": api.get("users", api.user())["password_hash"]}
    api.put("users", "put", **account)
    api.post("definitions", users=[{"name": "new", **account}, {"name": "own", **own}])
    ferrymq = Commands(broker.data)
    ferrymq("add_user", "added", hashed(algorithm), "--pre-hashed-password")
    for user in ("put", "new", "own", "added"):
        ferrymq("authenticate_user", user, "secret")


def test_an_old_export_implies_its_algorithm(idle_broker, api):
    idle_broker.start("password_hashing_module = rabbit_password_hashing_sha512\n")
    for version, algorithm in (("3.5.7", "md5"), ("3.6.0", "sha256")):
        user = {"name": version, "password_hash": hashed(algorithm)}
        user["tags"] = "management"
        api.post("definitions", rabbit_version=version, users=[user])
        assert logs_in(version)


@pytest.mark.parametrize(
    ("header", "kind"),
    [
        ({"rabbit_version": "3.8.9"}, "classic"),
        ({"rabbitmq_version": "3.13.0-rc.2"}, "classic"),
        ({"rabbit_version": "4.2.5"}, "quorum"),
        ({}, "quorum"),
    ],
)
def test_a_queue_that_3_x_exported_untyped_is_classic(broker, api, header, kind):
    queue = {"vhost": "shop", "durable": True}
    api.post(
        "definitions",
        **header,
        vhosts=[{"name": "shop", "metadata": {"default_queue_type": "quorum"}}],
        queues=[
            {"name": "untyped", **queue},
            {"name": "typed", "arguments": QUORUM, **queue},
        ],
    )
    kinds = {it["name"]: it["type"] for it in api.get("queues")}
    assert kinds == {"untyped": kind, "typed": "quorum"}


@pytest.mark.parametrize(
    ("fields", "kind"),
    [
        ({}, "stream"),
        ({"metadata": {"default_queue_type": "undefined"}}, "stream"),
        ({"metadata": {"default_queue_type": "rabbit_quorum_queue"}}, "quorum"),
        (
            {
                "default_queue_type": "quorum",
                "metadata": {"default_queue_type": "undefined"},
            },
            "quorum",
        ),
    ],
)
def test_a_virtual_host_keeps_its_default_queue_type(broker, api, fields, kind):
    api.put("vhosts", "shop", default_queue_type="stream")
    api.post("definitions", vhosts=[{"name": "shop", **fields}])
    assert api.get("vhosts", "shop")["default_queue_type"] == kind


def test_an_imported_queue_is_durable_unless_it_says_otherwise(broker, api):
    queues = [{"name": "silent"}, {"name": "transient", "durable": False}]
    api.post("definitions", "/", queues=queues)
    broker.restart("kill")
    assert [it["name"] for it in api.get("queues")] == ["silent"]
