"""Settings in `rabbitmq.config` and `advanced.config` do what their keys in `rabbitmq.conf` do."""

import json

import pytest
from amqp_clients import connect, refusal
from api_client import Api
from broker import ferrymq

ACCOUNT = """
[{rabbit, [
  {default_vhost, <<"shop">>},   % as RabbitMQ's own example has them
  {default_user, <<"ops">>},
  {default_pass, <<"s3%cret">>},
  {default_user_tags, [monitoring, administrator]},
  {default_permissions, [<<"^ops\\\\.">>, <<".*">>, <<>>]},
  {loopback_users, []},
  {consumer_timeout, undefined},
  {vm_memory_high_watermark, {absolute, "512MiB"}}
]}].
"""


@pytest.mark.parametrize("name", ["rabbitmq.config", "advanced.config"])
def test_the_terms_beat_rabbitmq_conf(idle_broker, tmp_path, name):
    (tmp_path / name).write_text(ACCOUNT)
    idle_broker.start("default_user = other\nvm_memory_high_watermark.absolute = 1GB")
    with Api("ops", "s3%cret") as api:
        assert set(api.get("whoami")["tags"]) == {"administrator", "monitoring"}
        rights = api.get("permissions", "shop", "ops")
        assert (rights["configure"], rights["read"]) == (r"^ops\.", "")
        assert api.get("nodes")[0]["mem_limit"] == 512 << 20
    assert "403" in refusal(user="other", password="s3%cret")


def test_definitions_are_loaded_as_rabbitmq_3_names_them(idle_broker, tmp_path, api):
    (tmp_path / "rabbitmq.config").write_text(
        '[{rabbitmq_management, [{load_definitions, "d.json"}]}].'
    )
    rights = dict.fromkeys(["configure", "write", "read"], ".*")
    definitions = {
        "vhosts": [{"name": "shop"}],
        "users": [{"name": "ops", "password": "s3cret", "tags": []}],
        "permissions": [{"user": "ops", "vhost": "shop", **rights}],
    }
    (tmp_path / "d.json").write_text(json.dumps(definitions))
    idle_broker.start()
    connect("ops", "s3cret", "shop").close()
    assert "403" in refusal(user="guest", password="guest")


@pytest.mark.parametrize(
    ("terms", "lines"),
    [
        (
            '{rabbit, [{tcp_listeners, [5000, {"127.0.0.2", 5001}]}]}',
            "listeners.tcp.default = 5000\nlisteners.tcp.1 = 127.0.0.2:5001",
        ),
        ("{rabbit, [{tcp_listeners, []}]}", "listeners.tcp = none"),
        ("{rabbitmq_mqtt, [{tcp_listeners, [5002]}]}", "mqtt.listeners.tcp.1 = 5002"),
        ("{rabbitmq_stomp, [{tcp_listeners, [5003]}]}", "stomp.listeners.tcp.1 = 5003"),
        (
            '{rabbitmq_management, [{tcp_config, [{ip, "127.0.0.2"}, {port, 5004}]}]}',
            "management.tcp.ip = 127.0.0.2\nmanagement.tcp.port = 5004",
        ),
        (
            "{rabbitmq_web_stomp, [{tcp_config, [{port, 5005}]}]}",
            "web_stomp.tcp.port = 5005",
        ),
    ],
)
def test_listeners(tmp_path, terms, lines):
    def listeners(name, text):
        file = tmp_path / name.replace(".", "-") / name
        file.parent.mkdir()
        file.write_text(text)
        done = ferrymq("config", "check", file, "--data-dir", tmp_path / "data")
        assert done.returncode == 0, done.stderr
        return done.stdout.splitlines()[1:]

    assert (
        listeners("rabbitmq.config", f"[{terms}].")
        == listeners("rabbitmq.conf", lines)
        != listeners("empty.conf", "")
    )
