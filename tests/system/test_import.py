"""What an import of definitions, or a PUT of a user, makes of missing fields and of faults."""

import base64
import hashlib
import json

import pytest
from amqp_clients import QUORUM
from api_client import Api
from broker import ferrymq as run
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


SHOP = {
    "vhosts": [{"name": "shop"}],
    "users": [{"name": "ops", "password": "secret", "tags": "management"}],
    "queues": [{"name": "orders", "vhost": "shop"}],
}
TO_NOWHERE = {"source": "gone", "destination": "orders", "destination_type": "queue"}
RIGHTS = dict.fromkeys(["configure", "write", "read"], ".*")
FAULTS = {
    "gone": {"bindings": [{"vhost": "shop", **TO_NOWHERE}]},
    "x-odd": {"exchanges": [{"vhost": "shop", "name": "e", "type": "x-odd"}]},
    "nobody": {"permissions": [{"vhost": "shop", "user": "nobody", **RIGHTS}]},
    "typo": {"exchanges": [{"vhost": "typo", "name": "e", "type": "direct"}]},
}


@pytest.mark.parametrize("named", FAULTS)
def test_a_file_with_a_fault_changes_nothing(broker, api, named):
    before = api.get("definitions")
    answer = api.request("POST", "definitions", json=SHOP | FAULTS[named])
    assert answer.status_code == 400 and named in answer.json()["reason"]
    assert api.get("definitions") == before
    assert "ops" not in broker.log


@pytest.mark.parametrize("named", FAULTS)
def test_config_check_fails_where_a_start_would(tmp_path, named):
    conf, file = tmp_path / "rabbitmq.conf", tmp_path / "d.json"
    conf.write_text("load_definitions = d.json")
    check = ("config", "check", conf, "--data-dir", tmp_path / "data")
    file.write_text(json.dumps(SHOP))
    assert run(*check).returncode == 0
    file.write_text(json.dumps(SHOP | FAULTS[named]))
    done = run(*check)
    assert done.returncode == 1 and named in done.stderr
    assert not (tmp_path / "data").exists()


def test_a_file_may_build_on_what_is_there(broker, api):
    api.post("definitions", **SHOP)
    api.post(
        "definitions", exchanges=[{"vhost": "shop", "name": "gone", "type": "direct"}]
    )
    rights = [{"vhost": "shop", "user": "ops", **RIGHTS}]
    api.post("definitions", permissions=rights, **FAULTS["gone"])
    assert len(api.get("bindings", "shop", "e", "gone", "q", "orders")) == 1


def test_an_import_says_what_it_added_and_replaced(broker):
    ferrymq = Commands(broker.data)
    changed = {
        "vhosts": [{"name": "shop", "description": "new"}],
        "users": [{"name": "ops", "password": "another"}],
    }
    first, same, again = (
        ferrymq("import_definitions", stdin=json.dumps(it))
        for it in (SHOP, SHOP, SHOP | changed)
    )
    assert "Added: nothing. Replaced: nothing." in same
    assert "Added: queues 1, users 1, vhosts 1. Replaced: nothing." in first
    assert "Added: nothing. Replaced: user 'ops', vhost 'shop'." in again


def dry_run(api, file):
    return api.ok("POST", "definitions", params={"dry_run": "true"}, json=file).json()


def test_a_dry_run_names_only_what_would_change(broker, api):
    api.post("definitions", **SHOP)
    api.grant("shop", "ops")
    api.put("topic-permissions", "shop", "ops", exchange="x", write="", read="")
    rule = {"pattern": ".", "definition": {"message-ttl": 5, "max-length": 1}}
    api.put("policies", "shop", "caps", **rule)
    api.put("operator-policies", "shop", "op", **rule)
    api.put("vhost-limits", "shop", "max-queues", value=5)
    api.put("global-parameters", "site", value={"b": 1, "a": [2]})
    file = api.get("definitions")
    assert not any(dry_run(api, file).values())

    def of_ops(key):
        (entry,) = [it for it in file[key] if "ops" in it.values()]
        return entry

    of_ops("users")["tags"] = ["administrator"]
    of_ops("permissions")["read"] = of_ops("topic_permissions")["read"] = "^a"
    file["policies"][0]["priority"] = 1
    for it in file["global_parameters"]:
        it["value"] = 1 if it["name"] == "site" else it["value"]
    limits, imposed = (it["value"] for it in file["parameters"])
    limits["max-queues"], imposed["priority"] = 6, 1
    assert dry_run(api, file)["replaced"] == [
        "user 'ops' (tags from 'management' to 'administrator')",
        "the topic permissions of 'ops' in 'shop'",
        "the permissions of 'ops' in 'shop'",
        "global parameter 'site'",
        "policy 'caps' in 'shop'",
        "the limits in 'shop'",
        "operator policy 'op' in 'shop'",
    ]


def test_an_import_warns_of_a_tag_that_looks_like_a_role(broker, api):
    meant = {
        "admin": "administrator",
        "administrator management": "administrator,management",
        "Monitoring": "monitoring",
        "managment": "management",
    }
    tags = [*meant, "billing", "policymaker"]
    plan = dry_run(api, {"users": [{"name": "eve", "tags": tags}]})
    assert plan["warnings"] == [
        f"user 'eve': the tag '{tag}' allows nothing. Was '{role}' meant?"
        for tag, role in meant.items()
    ]


def test_a_safeguard_holds_unless_it_is_clearly_off(broker, api, amqp):
    queue = amqp.queue("k", exchange := amqp.exchange("direct"))
    amqp.publish("k", b"m", exchange)
    for value in "=1", "=True", "=maybe", "=", "":
        for name in "dry_run", "dry-run", "dry_run=false&dry_run":
            api.ok("POST", "definitions", params=name + value, json=SHOP)
        for path, name in (
            (("queues", "/", queue), "if-empty"),
            (("queues", "/", queue), "if_empty"),
            (("exchanges", "/", exchange), "if-unused"),
        ):
            assert api.status("DELETE", *path, params=name + value) == 400
    assert api.status("GET", "vhosts", "shop") == 404
    api.ok("POST", "definitions", params="dry_run=False", json=SHOP)
    assert api.status("GET", "vhosts", "shop") == 200


@pytest.mark.parametrize(
    "other",
    [
        {"name": "shop", "version": "1.0.0", "dependencies": {}},
        {"error": "not_authorised", "reason": "Login failed"},
        [{"name": "orders"}],
    ],
)
def test_other_json_is_refused_in_plain_words(broker, api, other):
    answer = api.request("POST", "definitions", json=other)
    assert answer.status_code == 400
    assert "holds no definitions" in answer.json()["reason"]


def test_what_rabbitmq_imports_is_imported(broker, api):
    cap = {"vhost": "/", "name": "cap", "pattern": "^jobs", "priority": 1.0}
    answer = api.request(
        "POST",
        "definitions",
        json={
            "policies": [{**cap, "definition": {"max-length": 10}}],
            "users": [{"name": "ops", "password_hash": "c2hvcnQ=", "tags": ""}],
        },
    )
    assert "user 'ops' has no password" in answer.json()["warnings"][0]
    assert api.get("policies", "/", "cap")["priority"] == 1


def test_a_queue_that_the_broker_has_named_counts_and_can_be_bound(broker, api, amqp):
    name = amqp.channel.queue_declare("", exclusive=True).method.queue
    api.put("vhost-limits", "/", "max-queues", value=2)
    binding = {"source": "amq.topic", "destination_type": "queue", "routing_key": "k"}
    bindings = [binding | {"destination": it} for it in (name, "amq.gen-elsewhere")]
    api.post("definitions", "/", queues=[{"name": "one"}], bindings=bindings)
    assert len(api.get("bindings", "/", "e", "amq.topic", "q", name)) == 1
    assert (
        api.status("POST", "definitions", "/", json={"queues": [{"name": "two"}]})
        == 400
    )
