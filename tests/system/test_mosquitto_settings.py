"""mosquitto.conf: what opens, what is said of each key, and the process."""

import os
import pwd
import re
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest
from broker import BINARY
from mosquitto_site import SECURED, is_listening
from mqtt_clients import MQTT_PORT
from stomp_clients import OFFSET, WAIT, eventually

OPEN = "listener 1883\nallow_anonymous true\n"


def listeners(output):
    return [" ".join(it.split()) for it in output.splitlines() if it.startswith("  ")]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ("listener 1884 127.0.0.1", ["MQTT 127.0.0.1:1884"]),
        (
            "port 1884\nlistener 9001\nprotocol websockets",
            ["MQTT [::]:1884", "Web MQTT ws://[::]:9001/"],
        ),
        ("max_connections 5\nlistener 1884", ["MQTT [::]:1883", "MQTT [::]:1884"]),
        ("max_connections -1\nprotocol mqtt\nlistener 1884", ["MQTT [::]:1884"]),
        (
            "listener 1884\nsocket_domain ipv4\nbind_interface lo",
            ["MQTT 127.0.0.1:1884"],
        ),
        ("listener 0 /run/mqtt.sock\nlistener 1884 # ours", ["MQTT [::]:1884"]),
    ],
)
def test_only_the_listeners_that_are_named_open(site, settings, expected):
    done = site.check(settings + "\n")
    assert listeners(done.stdout) == expected, done.stderr


def test_rabbitmqs_variables_and_guest_do_not_count(site):
    site.write(OPEN)
    env = {"RABBITMQ_ENABLED_PLUGINS": "ALL", "RABBITMQ_DEFAULT_USER": "ann"}
    site.ferrymq.start(command=site.command(), env=env)
    assert listeners(site.ferrymq.banner) == [f"MQTT 127.0.0.1:{MQTT_PORT}"]
    assert site.commands.json("list_users") == []


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (
            "plugin /usr/lib/mosquitto_dynamic_security.so",
            'plugin "mosquitto_dynamic_security.so"',
        ),
        ("auth_plugin /go-auth.so\nauth_opt_backends files", 'plugin "go-auth.so"'),
        ("psk_hint a", "psk_hint cannot be honoured"),
        ("mount_point a/", "mount_point cannot be honoured"),
        ("max_qos 3", "max_qos must be 0 or 1 or 2"),
        ("pasword_file a", "the nearest key is password_file"),
        ("management.tcp.port = 15672", "go into ferrymq.conf"),
        ("per_listener_settings true", "must be set before"),
        ("include_dir missing", "cannot read missing"),
    ],
)
def test_a_line_that_stops_the_start_is_named(site, line, cause):
    (complaint,) = site.complaint(f"{OPEN}{line}\n").splitlines()
    assert "mosquitto.conf:4: " in complaint and cause in complaint


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ("password_file missing", "cannot read missing"),
        ("acl_file passwd", "passwd:1: a line starts with user, topic or pattern"),
        ("require_certificate true", "TLS needs a certfile"),
        ("certfile acl\nrequire_certificate true", "needs a cafile or a capath"),
        ("bind_interface missing0", "has no address"),
    ],
)
def test_what_a_line_names_has_to_be_in_order(site, settings, cause):
    assert cause in site.complaint(f"{OPEN}{settings}\n")
    assert cause in site.check(f"{OPEN}{settings}\n").stderr


def test_a_key_with_no_effect_gets_a_warning(site):
    done = site.check(
        f"{OPEN}autosave_interval 60\nlog_dest syslog\nset_tcp_nodelay true\n"
    )
    keys = re.findall(r"mosquitto.conf:\d+: (\w+) has no effect", done.stderr)
    assert (done.returncode, keys) == (0, ["autosave_interval", "log_dest"])
    assert "no client can log in" in site.check("listener 1883\n").stderr


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: text.replace(" ", "\t").replace("\n", " \n\n  ").encode(),
        lambda text: ("# café\n" + text.rstrip()).encode("latin-1"),
        lambda text: re.sub(r"(?m)^\w+ ", lambda it: it[0].upper(), text).encode(),
    ],
)
def test_the_files_mean_the_same_however_they_were_saved(site, save):
    site.write("listener {port}\n" + SECURED)
    for file in (site.folder / it for it in ("mosquitto.conf", "passwd", "acl")):
        file.write_bytes(save(file.read_text()))
    site.ferrymq.start(command=site.command())
    client = site.client("home.assistant")
    assert client.publish("home/alarm/code", "x", 1).reason == 0x87
    assert client.publish("users/home.assistant/x", "x", 1).reason == 0x10


def test_a_rule_in_another_encoding_is_refused(site):
    (site.folder / "acl").write_bytes("topic #\ntopic deny küche/#\n".encode("latin-1"))
    assert "acl:2: the line is not UTF-8" in site.complaint(OPEN + SECURED)


def test_each_listener_has_a_limit_of_its_own(site):
    site.start("allow_anonymous true\nmax_connections 1\nlistener {web_port}\n")
    site.client()
    assert site.attempt().connack.reason == 0x97
    assert is_listening(15675 + OFFSET)


def test_the_log_and_the_pid_file(site):
    log, pid = site.folder / "mosquitto.log", site.folder / "pid"
    site.start(
        f"{SECURED}log_dest file {log}\nconnection_messages false\npid_file {pid}\n"
    )
    assert pid.read_text() == str(site.ferrymq.pid)
    site.client("sensor").publish("home", "x", 1)
    site.stop()
    assert "refused a request" in log.read_text() and "logged in" not in log.read_text()
    assert site.ferrymq.log == "" and not pid.exists()


@pytest.fixture
def link(site):
    site.commands("links", site.folder / "bin")
    return [site.folder / "bin/mosquitto", "--data-dir", site.ferrymq.data]


def test_the_link_serves_this_machine_alone_with_no_file(site, link):
    site.ferrymq.start(command=[*link, "-p", str(MQTT_PORT), "-v"])
    assert {
        it.split()[1].rsplit(":", 1)[0] for it in listeners(site.ferrymq.banner)
    } <= {
        "127.0.0.1",
        "[::1]",
    }
    site.client()
    assert "only this machine can connect" in site.ferrymq.log


def test_the_link_leaves_a_daemon_running(site, link):
    pid = site.folder / "pid"
    site.write(f"listener {{port}} {{host}}\n{SECURED}pid_file {pid}\n", OFFSET)
    subprocess.run([*link, "-d", "-c", site.config], check=True, timeout=WAIT)
    try:
        eventually(lambda: is_listening(MQTT_PORT), "the daemon listens")
        site.client("admin")
    finally:
        os.kill(int(pid.read_text()), signal.SIGTERM)
    eventually(lambda: not pid.exists(), "the daemon has stopped")


def test_a_mosquitto_in_the_way_of_the_link_stays(site):
    real = site.folder / "bin/mosquitto"
    real.parent.mkdir()
    real.write_text("Mosquitto")
    assert "rabbitmqctl" in site.commands("links", real.parent)
    assert real.read_text() == "Mosquitto"


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
@pytest.mark.parametrize("line", ["user nobody", ""])
def test_root_becomes_the_user_and_keeps_the_data_beside_mosquittos(site, line):
    user = pwd.getpwnam("nobody" if line else "mosquitto")
    folder = Path(tempfile.mkdtemp())
    site.callback(shutil.rmtree, folder)
    os.chown(folder, user.pw_uid, user.pw_gid)
    site.config.write_text(
        f"listener {MQTT_PORT} 127.0.0.1\npersistence_location {folder}\n{line}"
    )
    site.ferrymq.start(command=[BINARY, "serve", "--config", site.config], env={})
    status = Path(f"/proc/{site.ferrymq.pid}/status").read_text()
    assert re.search(rf"Uid:(\t{user.pw_uid}){{4}}\nGid:(\t{user.pw_gid}){{4}}", status)
    assert (folder / "ferrymq").stat().st_uid == user.pw_uid
    site.stop()
