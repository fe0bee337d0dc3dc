"""Settings files and variables, `ferrymq config check`, definitions at boot, and logs."""

import codecs
import json
import os
import signal
import socket
import stat

import pytest
from amqp_clients import AMQP_PORT, connect, refusal
from broker import ferrymq
from commands import Commands
from stomp_clients import HOST, WAIT, eventually

OPERATORS = """\
queue_master_locator = min-masters
disk_free_limit.absolute = 2GB
cluster_partition_handling = pause_minority
cluster_formation.peer_discovery_backend = rabbit_peer_discovery_k8s
cluster_formation.k8s.host = kubernetes.default
vm_memory_high_watermark.relative = 0.8
tcp_listen_options.backlog = 128
management.tcp.port = 15672
log.console = true
log.exchange = false
default_user_tags.administrator = true
"""


@pytest.fixture
def conf(tmp_path):
    return tmp_path / "rabbitmq.conf"


def check(conf, **env):
    return ferrymq("config", "check", "--config", conf, env=env)


def test_check_shows_the_listeners_and_starts_nothing(conf, tmp_path):
    conf.write_text("listeners.tcp.default = 127.0.0.1:5000\n" + OPERATORS)
    done = ferrymq("config", "check", conf, "--data-dir", tmp_path / "data")
    assert done.returncode == 0
    assert "AMQP 0-9-1  127.0.0.1:5000" in done.stdout
    places = [line.split()[1] for line in done.stderr.splitlines()]
    assert places == [f"{conf}:{number}:" for number in (2, 4, 5, 6)]
    assert os.listdir(tmp_path) == ["rabbitmq.conf"]


def test_a_key_with_no_meaning_here_gets_one_warning(idle_broker):
    idle_broker.start(OPERATORS * 2)
    assert idle_broker.log.count("has no effect") == 4
    connect().close()


def test_check_tells_every_problem(conf):
    conf.write_text("hearbeat = 5\nauth_backends.1 = amqp\n\nchannel_max = s3cret\n")
    done = check(conf)
    assert (done.returncode, done.stdout) == (1, "")
    assert (
        f"{conf}:1: hearbeat is not a setting; the nearest key is heartbeat"
        in done.stderr
    )
    assert f"{conf}:2: auth_backends.1 cannot be honoured" in done.stderr
    assert f"{conf}:4: channel_max must be a whole number" in done.stderr
    assert "s3cret" not in done.stderr


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("listeners.ssl.1 = 5671\nssl_options.certfile = gone.pem", "gone.pem"),
        ("load_definitions = gone.json", "gone.json"),
        ("load_definitions = rabbitmq.conf", "is not JSON"),
        ("load_definitions = .", "has no .json file"),
    ],
)
def test_check_looks_at_the_files_that_settings_name(conf, line, cause):
    conf.write_text(line)
    done = check(conf)
    assert done.returncode == 1
    assert cause in done.stderr


@pytest.mark.parametrize(
    ("mark", "encoding"),
    [
        (codecs.BOM_UTF8, "utf-8"),
        (codecs.BOM_UTF16_LE, "utf-16-le"),
        (codecs.BOM_UTF16_BE, "utf-16-be"),
        (b"", "cp1252"),
    ],
)
def test_files_as_windows_saves_them(conf, tmp_path, mark, encoding):
    text = "mqtt.listeners.tcp.1 = 1999\r\n# f\u00fcr Ger\u00e4te\r\n"
    conf.write_bytes(mark + text.encode(encoding))
    plugins = "[rabbitmq_mqtt].\r\n".encode(encoding)
    (tmp_path / "enabled_plugins").write_bytes(mark + plugins)
    rows = [line.split()[-1] for line in check(conf).stdout.splitlines()[2:]]
    assert rows == ["[::]:5672", "[::]:1999"]


def test_conf_d_comes_after_the_file_and_the_environment_last(idle_broker, tmp_path):
    folder = tmp_path / "conf.d"
    folder.mkdir()
    (folder / "20-late.conf").write_text("default_pass = '$(SEED)!'\ndefault_user = c")
    (folder / "10-early.conf").write_text("default_pass = b\ndefault_vhost = shop")
    for name in ("30.conf.bak", ".30.conf"):
        (folder / name).write_text("not read")
    env = {"SEED": "s3#t", "RABBITMQ_DEFAULT_USER": "ops", "RABBITMQ_DEFAULT_VHOST": ""}
    idle_broker.start("default_pass = a\ndefault_vhost = a", env=env)
    connect("ops", "s3#t!", "shop").close()
    assert "s3#t" not in idle_broker.log + idle_broker.banner


def test_the_variable_may_name_a_missing_file_and_the_option_may_not(conf, tmp_path):
    def shown(**env):
        env["RABBITMQ_CONFIG_FILE"] = str(tmp_path / "rabbitmq")
        return ferrymq("config", "check", "--data-dir", tmp_path, env=env).stdout

    assert check(conf).returncode == 1
    assert "[::]:5672" in shown()
    assert "127.0.0.2:5672" in shown(RABBITMQ_NODE_IP_ADDRESS="127.0.0.2")
    conf.write_text("listeners.tcp.default = 5000")
    assert "[::]:5000" in shown()
    assert "[::]:5001" in shown(RABBITMQ_NODE_PORT="5001")


def test_a_retired_variable_stops_the_start(conf):
    conf.touch()
    done = check(conf, RABBITMQ_DEFAULT_PASS_FILE="secret.txt")
    assert done.returncode == 1
    assert "RABBITMQ_DEFAULT_PASS_FILE is not read" in done.stderr


@pytest.mark.parametrize(
    ("text", "code", "message"),
    [
        ("%% ssl\n[].\n", 0, ""),
        ("[{rabbit, [{delegate_count, 8}]}].", 0, "delegate_count has no effect"),
        ('[{rabbit,\n[{default_pass, <<"s3cret">>}]}].', 0, ""),
        ('[{rabbit,\n[{default_pass, <<"s3cret">}]}].', 1, "advanced.config:2: "),
        ('[{rabbit,\n[{heartbeat, "s3cret"}]}].', 1, "advanced.config:2: "),
    ],
)
def test_advanced_config(conf, text, code, message):
    conf.touch()
    conf.with_name("advanced.config").write_text(text)
    done = check(conf)
    assert (done.returncode, bool(done.stderr)) == (code, bool(message))
    assert message in done.stderr
    assert "s3cret" not in done.stderr


def definitions(vhost):
    rights = dict.fromkeys(["configure", "write", "read"], ".*")
    return json.dumps(
        {
            "vhosts": [{"name": vhost}],
            "users": [{"name": "ops", "password": "s3cret", "tags": []}],
            "permissions": [{"user": "ops", "vhost": vhost, **rights}],
            "queues": [{"name": "orders", "vhost": vhost, "durable": True}],
        }
    )


def has_orders(vhost):
    with connect("ops", "s3cret", vhost) as connection:
        return connection.channel().queue_declare("orders", passive=True)


@pytest.mark.parametrize(
    "key", ["load_definitions", "management.load_definitions", "definitions.local.path"]
)
def test_definitions_take_the_place_of_the_default_user(idle_broker, tmp_path, key):
    (tmp_path / "d.json").write_text(definitions("shop"), encoding="utf-8-sig")
    idle_broker.start(f"definitions.import_backend = local_filesystem\n{key} = d.json")
    assert has_orders("shop")
    assert "403" in refusal()
    idle_broker.kill()
    idle_broker.start()
    assert has_orders("shop")
    assert "guest/guest" not in idle_broker.log
    assert "s3cret" not in idle_broker.log


def test_a_folder_of_definitions_is_imported_at_each_start(idle_broker, tmp_path):
    folder = tmp_path / "definitions"
    folder.mkdir()
    (folder / "1.json").write_text(definitions("one"))
    idle_broker.start(f"load_definitions = {folder}")
    (folder / "2.json").write_text(definitions("two"))
    idle_broker.restart("stop")
    assert has_orders("one")
    assert has_orders("two")


def test_definitions_that_cannot_be_imported_stop_the_start(idle_broker, tmp_path):
    (tmp_path / "d.json").write_text('{"queues": [{"name": "q", "vhost": "gone"}]}')
    line = idle_broker.complaint("load_definitions = d.json")
    assert f"cannot import {tmp_path}/d.json" in line


def test_the_command_in_the_warning_closes_guest(idle_broker):
    broker = idle_broker.start("loopback_users = none")
    (warning,) = [line for line in broker.log.splitlines() if "guest/guest" in line]
    assert "any web page" in warning
    command = warning.split("ferrymq ", 1)[1].replace("NEW_PASSWORD", "better")
    assert ferrymq(*command.split()).returncode == 0
    broker.restart("stop")
    assert broker.log.count("guest/guest") == 1
    connect("guest", "better").close()


@pytest.mark.parametrize("name", ["data", "long-" * 40])
def test_the_control_socket_is_its_owners_alone(idle_broker, tmp_path, name):
    idle_broker.data = tmp_path / name
    idle_broker.start().restart("kill")
    path = idle_broker.data / "control.sock"
    assert stat.filemode(path.stat().st_mode) == "srw-------"
    listing = ferrymq("plugins", "list", "--online", "--data-dir", idle_broker.data)
    assert "[E*] rabbitmq_mqtt" in listing.stdout
    idle_broker.stop()
    assert not path.exists()


def test_systemd_hears_when_the_ports_are_open(idle_broker, tmp_path):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(str(tmp_path / "notify"))
        systemd.settimeout(WAIT)
        idle_broker.launch(env={"NOTIFY_SOCKET": systemd.getsockname()})
        assert systemd.recv(100) == b"READY=1\n"
        socket.create_connection((HOST, AMQP_PORT)).close()
        idle_broker.stop()
        assert systemd.recv(100) == b"STOPPING=1\n"


def test_json_logs_keep_a_clients_text_as_text_and_hold_no_secret(idle_broker, stomp):
    idle_broker.launch("log.console.formatter = json\ndefault_pass = s3cret")
    eventually(lambda: '"ready"' in idle_broker.log, "the broker is ready")
    assert stomp.raw().login(login='a"}', passcode="s3cret").command == "ERROR"
    entries = [json.loads(line) for line in idle_broker.log.splitlines()]
    assert f"{HOST}:{AMQP_PORT}" in [it.get("at") for it in entries]
    assert entries[-1]["level"] == "WARN"
    assert 'a\\"}' in entries[-1]["cause"]
    assert "s3cret" not in idle_broker.log


def test_the_console_and_the_file_each_have_a_level_and_a_form(idle_broker, tmp_path):
    idle_broker.start(
        "log.console.level = error\nlog.dir = logs\nlog.file = rabbit.log\n"
        "log.file.level = warning\nlog.file.formatter = json\nhipe_compile = true\n"
    ).restart("stop")
    lines = (tmp_path / "logs/rabbit.log").read_text().splitlines()
    assert [json.loads(line)["level"] for line in lines] == ["WARN", "WARN"]
    assert idle_broker.log == ""


def test_without_a_console_the_log_is_in_the_data_folder(idle_broker):
    idle_broker.start("log.console = false")
    assert "ready" in (idle_broker.data / "log/ferrymq.log").read_text()
    assert idle_broker.log == ""


def test_a_log_that_cannot_be_written_goes_to_the_console(idle_broker):
    idle_broker.start("log.console = false\nlog.dir = rabbitmq.conf")
    assert "change log.file" in idle_broker.log
    assert "ready" in idle_broker.log


@pytest.mark.parametrize("is_signalled", [True, False])
def test_a_log_that_is_moved_away_is_begun_anew(idle_broker, stomp, is_signalled):
    idle_broker.start("log.console = false")
    log = idle_broker.data / "log/ferrymq.log"
    rotated = log.rename(log.with_suffix(".1"))
    if is_signalled:
        idle_broker.signal(signal.SIGHUP)
        eventually(log.exists, "there is a new file")
    stomp().send("/topic/t")
    idle_broker.stop()
    assert "stopping" in log.read_text()
    assert "ready" in rotated.read_text() and "stopping" not in rotated.read_text()


def test_definitions_are_read_exactly_or_not_at_all(idle_broker, tmp_path):
    text = '{"users": [\r\n{"name": "ann", "password": "gr\u00fcn", "tags": []}]}'
    file, settings = tmp_path / "users.json", "load_definitions = users.json"
    commands = Commands(idle_broker.data)
    file.write_bytes(text.encode("cp1252"))
    assert "line 2 is not UTF-8" in idle_broker.complaint(settings)
    file.write_bytes(text.encode("utf-16"))
    idle_broker.start(settings)
    commands("authenticate_user", "ann", stdin="gr\u00fcn")
    commands("delete_user", "ann")
    commands("import_definitions", file)
    commands("authenticate_user", "ann", stdin="gr\u00fcn")
    refusal = commands.fails("import_definitions", stdin=text.encode("cp1252"))
    assert "line 2 is not UTF-8" in refusal


def test_a_default_user_that_comes_too_late_gets_a_warning(idle_broker):
    idle_broker.start("default_user = ops\ndefault_pass = s3cret")
    assert "are no login here" not in idle_broker.log
    idle_broker.stop()
    idle_broker.start("default_user = ops\ndefault_pass = an0ther\ndefault_vhost = b")
    assert "ferrymq change_password" in idle_broker.log
    assert "ferrymq add_vhost" in idle_broker.log
    assert "an0ther" not in idle_broker.log
