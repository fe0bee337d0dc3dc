"""What a new user does first: the recipes in the docs, the image's command, and the help."""

import json
import os
import re
import shlex
import subprocess
import sys

import pytest
from amqp_clients import Client, channel_error, eventually
from broker import BINARY, ROOT
from certificates import authority
from commands import Commands
from mqtt_clients import V5
from networks import Machine

BROKER, SENSOR = "10.7.0.1", "10.7.0.2"
RECIPES = (ROOT / "docs/recipes.md").read_text()
WEB_MQTT = """
import sys, paho.mqtt.client as mqtt
client = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2, transport="websockets")
client.ws_set_options("/ws")
client.tls_set(sys.argv[2])
client.username_pw_set("door", "secret")
client.connect(sys.argv[1], 443)
client.loop_start()
client.publish("door/bell", "ring", qos=1).wait_for_publish()
"""


@pytest.fixture
def machines():
    with Machine() as own:
        yield own, own.neighbour(BROKER, SENSOR)


def run_on(machine, *command):
    return subprocess.run(
        [*machine.enter, *command],
        capture_output=True,
        text=True,
        timeout=30,
        check=False,
    )


def serve_on(machine, broker, config=""):
    """At the standard ports, and on every address."""
    (file := broker.data.with_name("own.conf")).write_text(config)
    places = ["--data-dir", broker.data, "--config", file]
    broker.start(command=[*machine.enter, BINARY, "serve", *places])
    return Commands(broker.data)


def test_a_remote_sensor_follows_the_advice_of_its_refusal(idle_broker, machines):
    own, sensor = machines
    ferrymq = serve_on(own, idle_broker)
    publish = [
        "mosquitto_pub",
        "-h",
        BROKER,
        "-t",
        "sensors/kitchen/a",
        "-m",
        "1",
    ]
    assert "not authorised" in run_on(sensor, *publish).stderr
    eventually(lambda: "ferrymq add_client NAME" in idle_broker.log)
    assert "loopback_users" not in idle_broker.log

    recipe = re.search(r"\$ ferrymq (add_client .*)", RECIPES)[1]
    printed = ferrymq(*recipe.split())
    line = shlex.split(re.search(r"mosquitto_pub .*", printed)[0])
    line[line.index("-h") + 1] = BROKER
    assert run_on(sensor, *line, "--retain", "-q", "1").returncode == 0
    local = run_on(own, "mosquitto_sub", "-t", "sensors/#", "-C", "1", "-v")
    assert local.stdout == "sensors/kitchen/hello hi\n"


def test_a_client_with_a_prefix_reaches_nothing_else(broker, mqtt):
    ferrymq = Commands(broker.data)
    ferrymq("add_client", "a.b", "secret", "--topic", "home/a.b (1)/#")
    login = {"user": "a.b", "password": "secret"}
    mqtt_login = {"username": "a.b", "password": "secret"}
    neighbour = mqtt.lasting(V5, "other")
    neighbour.subscribe("home/#", qos=1)
    sensor = mqtt(V5, "a.b-1", **mqtt_login)
    sensor.subscribe("home/a.b (1)/#", qos=1)
    sensor.publish("home/a.b (1)/door", b"open", qos=1)
    assert sensor.payloads(1) == ["open"]
    for outside in ("home/#", "home/a.b (1)0/#", "home/aXb (1)/#"):
        assert mqtt(V5, "a.b", **mqtt_login).subscribe_all([(outside, 0)]) == [0x87]
    with Client(**login) as client:
        with channel_error(403):
            client.channel().basic_get("mqtt-subscription-otherqos1")
        with channel_error(403):
            client.publish("", "mqtt-subscription-otherqos1")
    assert "already exists" in ferrymq.fails("add_client", "a.b")
    assert "no wildcard" in ferrymq.fails("add_client", "c", "--topic", "a/+/b", code=2)


def test_a_client_without_a_prefix_is_told_its_url(broker):
    ferrymq = Commands(broker.data)
    ferrymq("add_vhost", "my shop")
    printed = ferrymq("add_client", "-p", "my shop", "billing")
    password = re.search(r"amqp://billing:(\w+)@127\.0\.0\.1:\d+/my%20shop", printed)[1]
    with Client(user="billing", password=password, vhost="my shop") as client:
        client.send(client.queue(), "m")
    assert "typed" not in ferrymq("add_client", "other", "-", stdin="typed\n")
    ferrymq("authenticate_user", "other", "typed")


def test_nginx_with_tls_as_the_recipe_has_it(idle_broker, machines, tmp_path):
    own, sensor = machines
    ferrymq = serve_on(
        own, idle_broker, re.search(r"```ini\n(.*?)```", RECIPES, re.DOTALL)[1]
    )
    ferrymq("add_client", "door", "secret")
    ferrymq("set_user_tags", "door", "management")
    trusted = authority(tmp_path)
    server = trusted.issue("/CN=mq", f"IP:{BROKER}")
    config = re.search(r"```nginx\n(.*?)```", RECIPES, re.DOTALL)[1]
    config = config.replace("/etc/ssl/mq.pem", str(server.certificate))
    config = config.replace("/etc/ssl/mq.key", str(server.key))
    # Its own files go to the test's folder.
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    files = "".join(f"{kind}_temp_path {tmp_path}/{kind};" for kind in kinds)
    config = config.replace("http {", f"http {{ access_log off; {files}")
    (tmp_path / "nginx.conf").write_text(config)
    globals_ = f"daemon off; master_process off; user root; pid {tmp_path}/pid;"
    nginx = ["nginx", "-e", "stderr", "-c", tmp_path / "nginx.conf", "-g", globals_]

    def curl(login, path):
        options = [
            "-sf",
            "--noproxy",
            "*",
            "--cacert",
            trusted.certificate,
            "-u",
            login,
        ]
        return run_on(sensor, "curl", *options, f"https://{BROKER}{path}")

    with subprocess.Popen([*own.enter, *nginx]) as proxy:
        try:
            answer = eventually(lambda: curl("door:secret", "/api/vhosts/%2F").stdout)
            assert json.loads(answer)["name"] == "/"
            assert curl("guest:guest", "/api/overview").returncode != 0
            publish = ["mosquitto_pub", "-h", BROKER, "--cafile", trusted.certificate]
            publish += ["-p", "8883", "-q", "1", "-t", "door/bell", "-m", "ring"]
            assert run_on(sensor, *publish).returncode != 0
            assert (
                run_on(sensor, *publish, "-u", "door", "-P", "secret").returncode == 0
            )
            assert SENSOR in idle_broker.log
            script = [sys.executable, "-c", WEB_MQTT]
            done = run_on(sensor, *script, BROKER, trusted.certificate)
            assert done.returncode == 0, done.stderr
        finally:
            proxy.kill()


def test_the_images_command_and_environment_on_the_bare_binary(
    idle_broker, machines, tmp_path
):
    own, sensor = machines
    dockerfile = (ROOT / "Dockerfile").read_text()

    def instruction(start):
        return re.search(rf"(?m)^{start} (.*)", dockerfile)[1]

    env = dict(it.split("=") for it in instruction("ENV").split())
    # The image's paths lie in the test's folder.
    env = {k: f"{tmp_path}{v}" if v[0] == "/" else v for k, v in env.items()}
    (tmp_path / "etc/rabbitmq/conf.d").mkdir(parents=True)
    env |= {"PATH": os.environ["PATH"], "RABBITMQ_DEFAULT_USER": "guest"}
    _, *serve = json.loads(instruction("CMD"))
    idle_broker.start(command=[*own.enter, BINARY, *serve], env=env)
    assert "Server startup complete" in idle_broker.log
    assert "guest/guest exists" in idle_broker.log
    _, *check = json.loads(instruction("HEALTHCHECK .* CMD"))
    subprocess.run([BINARY, *check], env=env, check=True)
    for port in instruction("EXPOSE").split():
        assert run_on(sensor, "nc.openbsd", "-z", BROKER, port).returncode == 0, port
    publish = ["-h", BROKER, "-u", "guest", "-P", "guest", "-t", "a", "-m", "1"]
    assert run_on(sensor, "mosquitto_pub", *publish).returncode == 0


def test_rabbitmq_server_detaches_and_leaves_the_broker_running(idle_broker, tmp_path):
    ferrymq = Commands(idle_broker.data)
    server = ferrymq.link(tmp_path / "bin", "rabbitmq-server")
    _, _, *options = idle_broker.command()
    server("-detached", *options)
    try:
        ferrymq("await_online_nodes", "1", "-t", "20")
    finally:
        ferrymq("stop")
    assert (
        "Server startup complete" in (idle_broker.data / "log/console.log").read_text()
    )


def test_the_help_has_every_command_once_and_in_a_small_group(tmp_path):
    ferrymq = Commands(tmp_path)
    groups = re.findall(r"\n(\S.*):\n((?:  \S.*\n)+)", ferrymq("--help"))
    listed = {heading: re.findall(r"(?m)^  (\w+)", lines) for heading, lines in groups}
    assert "add_client" in listed["Users"] and "serve" in listed["Run the broker"]
    assert max(map(len, listed.values())) <= 14
    names = [name for group in listed.values() for name in group]
    completed = re.findall(r"(?m)^\s+ferrymq,(\w+)\)", ferrymq("completions", "bash"))
    assert sorted([*names, "help", "shutdown"]) == sorted(completed)
