"""A setting that restricts who gets in is honoured, or it stops the start."""

import json
import os

import pytest
from amqp_clients import connect, refusal
from broker import ferrymq
from commands import Commands

LOCAL = "listeners.tcp.default = 127.0.0.2:5672"
TERMS = '[{rabbit,\n  [{tcp_listeners, [{"127.0.0.2", 5672}]}]}].'


@pytest.fixture
def system(tmp_path):
    """Stands for /etc/rabbitmq."""
    folder = tmp_path / "prefix/etc/rabbitmq"
    (folder / "conf.d").mkdir(parents=True)
    return folder


@pytest.fixture
def check(tmp_path):
    """The main file is `rabbit.prod.conf`, by RabbitMQ's variable."""
    (tmp_path / "rabbit.prod.conf").touch()
    usual = {
        "SYS_PREFIX": tmp_path / "prefix",
        "RABBITMQ_CONFIG_FILE": tmp_path / "rabbit.prod",
    }

    def run(*arguments, **env):
        folder = ("--data-dir", tmp_path / "data")
        return ferrymq("config", "check", *folder, *arguments, env=usual | env)

    return run


def services(done):
    assert done.returncode == 0, done.stderr
    return {row[2:14].strip() for row in done.stdout.splitlines()[2:]}


def stop(done):
    assert (done.returncode, done.stdout) == (1, "")
    return done.stderr


def test_a_name_with_a_dot_may_leave_out_its_ending(check, tmp_path):
    (tmp_path / "rabbit.prod.conf").write_text(LOCAL)
    assert "127.0.0.2:5672" in check().stdout


def test_a_main_file_that_is_missing_is_named_unless_it_is_the_usual_one(check, system):
    named = check(RABBITMQ_CONFIG_FILE=system / "typo")
    assert f"{system}/typo.conf, which is not there" in named.stderr
    assert check(RABBITMQ_CONFIG_FILE=system / "rabbitmq").stderr == ""


def test_the_system_folder_counts_when_the_main_file_is_elsewhere(check, system):
    (system / "conf.d/10-local.conf").write_text(LOCAL)
    (system / "enabled_plugins").write_text("[rabbitmq_mqtt].")
    done = check()
    assert services(done) == {"AMQP 0-9-1", "MQTT"}
    assert "127.0.0.2:5672" in done.stdout
    once = check(RABBITMQ_CONFIG_FILE=system / "../rabbitmq/rabbitmq")
    assert once.stdout.count("10-local.conf") == 1


def test_the_option_alone_says_that_it_leaves_the_system_folder(
    check, system, tmp_path
):
    (system / "conf.d/10-local.conf").write_text(LOCAL)
    done = check(tmp_path / "rabbit.prod.conf", RABBITMQ_CONFIG_FILE="")
    assert "[::]:5672" in done.stdout
    assert f"{system}/conf.d is not read" in done.stderr


@pytest.mark.parametrize(
    ("ending", "is_read"), [("", True), ("/*", True), ("/a", True), ("/*.conf", False)]
)
def test_more_files_need_no_ending_unless_one_is_asked_for(
    check, system, ending, is_read
):
    (system / "a").write_text(LOCAL)
    done = check(RABBITMQ_CONFIG_FILES=f"{system}{ending}")
    assert (done.returncode, "127.0.0.2:5672" in done.stdout) == (0, is_read)


def test_the_log_names_what_was_read(idle_broker, tmp_path):
    (tmp_path / "conf.d").mkdir()
    names = ["rabbitmq.conf", "conf.d/a.conf", "mq.properties", "enabled_plugins"]
    for name in names:
        (tmp_path / name).touch()
    command = [*idle_broker.command(), "--properties", tmp_path / "mq.properties"]
    idle_broker.start(command=command)
    read = [line for line in idle_broker.log.splitlines() if "read the" in line]
    for name, line in zip(names, read, strict=True):
        assert str(tmp_path / name) in line


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("", set()),
        ("rabbitmq_management, rabbitmq_web_mqtt", {"Management", "MQTT", "Web MQTT"}),
    ],
)
def test_the_variable_of_plugins_beats_the_file(check, tmp_path, value, expected):
    (tmp_path / "enabled_plugins").write_text("[rabbitmq_stomp].")
    assert services(check(RABBITMQ_ENABLED_PLUGINS=value)) == expected | {"AMQP 0-9-1"}


def test_all_plugins_are_rabbitmqs_and_a_list_has_commas(check):
    every = services(check(RABBITMQ_ENABLED_PLUGINS="ALL"))
    assert {"Examples", "Prometheus"} <= every and "JMS" not in every
    assert "with commas" in stop(check(RABBITMQ_ENABLED_PLUGINS="a b"))


def test_a_start_takes_the_variable_of_plugins(idle_broker):
    idle_broker.start(env={"RABBITMQ_ENABLED_PLUGINS": "rabbitmq_stomp"})
    assert "STOMP" in idle_broker.banner and "MQTT" not in idle_broker.banner
    assert "RABBITMQ_ENABLED_PLUGINS" in idle_broker.log


def test_a_named_plugins_file_that_is_missing_enables_none(check, tmp_path):
    done = check(RABBITMQ_ENABLED_PLUGINS_FILE=tmp_path / "gone")
    assert services(done) == {"AMQP 0-9-1"}


def test_a_password_that_is_not_utf8_does_not_leave_the_stock_one(check):
    done = check(RABBITMQ_DEFAULT_PASS=os.fsdecode(b"gr\xfcn"))
    assert "RABBITMQ_DEFAULT_PASS is not UTF-8" in stop(done)


@pytest.mark.parametrize(
    "name",
    [
        "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS",
        "RABBITMQ_SERVER_START_ARGS",
        "RABBITMQ_SERVER_ERL_ARGS",
        "ERL_FLAGS",
    ],
)
def test_erlangs_arguments(check, name):
    complaint = stop(check(**{name: '+S 2 -rabbit credential_validator "s3cret"'}))
    assert f"{name}: " in complaint and "credential_validator" in complaint
    assert "s3cret" not in complaint
    listeners = 'tcp_listeners [{"127.0.0.2",5672}]'
    done = check(**{name: f"+S 2:2 -rabbit disk_free_limit 2147483648 {listeners}"})
    assert "127.0.0.2:5672" in done.stdout
    assert ("no +S" in done.stderr) == name.startswith("RABBITMQ")


@pytest.mark.parametrize(
    "name",
    ["advanced.config", "rabbit.prod.config", "prefix/etc/rabbitmq/advanced.config"],
)
@pytest.mark.usefixtures("system")
def test_erlangs_terms_are_found_wherever_rabbitmq_looks(check, tmp_path, name):
    (tmp_path / name).write_text(TERMS)
    done = check()
    assert "127.0.0.2:5672" in done.stdout and str(tmp_path / name) in done.stdout


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_check_of_certificates_in_erlang_stops_the_start(
    idle_broker, tmp_path, newline
):
    text = "% ours\n[{rabbit,\n\t[{ssl_options, [{verify_fun, {ours, check}}]}]}].\n"
    (tmp_path / "advanced.config").write_text(text, "utf-8-sig", newline=newline)
    complaint = idle_broker.complaint()
    assert "advanced.config:3: " in complaint and "verify_fun" in complaint


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("CONFIG_FILE=/srv/other", "CONFIG_FILE"),
        ('if true; then NODE_IP_ADDRESS="127.0.0.1"; fi', "NODE_IP_ADDRESS"),
        ("NODE_IP_ADDRESS=$(hostname -i)", "NODE_IP_ADDRESS"),
        (". /etc/default/rabbitmq", "another file"),
    ],
)
def test_what_only_a_shell_could_tell_stops_the_start(check, tmp_path, line, named):
    (tmp_path / "rabbitmq-env.conf").write_text(f"#NODE_PORT=1\n{line}\n")
    complaint = stop(check())
    assert "rabbitmq-env.conf:2: " in complaint and named in complaint


@pytest.mark.parametrize(
    ("line", "address"),
    [
        ('export RABBITMQ_NODE_IP_ADDRESS="127.0.0.2"', "127.0.0.2:5672"),
        (': "${{NODE_IP_ADDRESS:=127.0.0.2}}"', "127.0.0.2:5672"),
        ("PORT=5000\nNODE_PORT=$PORT", "[::]:5000"),
        ('SERVER_START_ARGS="$MORE \\\n -rabbit tcp_listeners [5001]"', "[::]:5001"),
        ("CONFIG_FILE={folder}/rabbit.prod # as it is", "[::]:5672"),
        ("NODE_IP_ADDRESS=", "[::]:5672"),
        ('ERL_SSL_PATH=/ssl\nCTL_ERL_ARGS="-proto_dist inet_tls"', "[::]:5672"),
        ("NODENAME=rabbit@auth-1", "[::]:5672"),
    ],
)
def test_rabbitmq_env_conf_takes_effect(check, tmp_path, line, address):
    text = f"#NODE_IP_ADDRESS=127.0.0.1\n{line.format(folder=tmp_path)}\n"
    (tmp_path / "rabbitmq-env.conf").write_text(text)
    done = check()
    assert f"AMQP 0-9-1  {address}" in done.stdout, done.stderr


def test_rabbitmq_env_conf_chooses_plugins_unless_the_process_does(check, tmp_path):
    (tmp_path / "rabbitmq-env.conf").write_text("ENABLED_PLUGINS=''")
    assert services(check()) == {"AMQP 0-9-1"}
    assert "MQTT" in services(check(RABBITMQ_ENABLED_PLUGINS="rabbitmq_mqtt"))


@pytest.mark.parametrize(
    "key",
    [
        "message_interceptors.incoming.set_header_timestamp.overwrite",
        "message_interceptors.incoming.set_header_routing_node.overwrite",
        "message_interceptors.outgoing.timestamp.enabled",
        "mqtt.message_interceptors.incoming.set_client_id_annotation.enabled",
    ],
)
def test_a_stamp_that_no_publisher_could_forge_stops_the_start(check, key):
    assert f"{key} cannot be honoured" in stop(check(f"-D{key}=true"))
    done = check(f"-D{key}=false")
    assert done.returncode == 0
    assert ("has no effect" in done.stderr) == key.endswith("overwrite")


def test_unchanged_definitions_bring_no_deleted_user_back(idle_broker, tmp_path):
    def define(*users, **more):
        rights = dict.fromkeys(["configure", "write", "read"], ".*")
        document = {
            "vhosts": [{"name": "/"}],
            "users": [{"name": it, "password": "s3cret", "tags": []} for it in users],
            "permissions": [{"user": it, "vhost": "/", **rights} for it in users],
        }
        return json.dumps(document | more)

    file, commands = tmp_path / "d.json", Commands(idle_broker.data)
    file.write_text(define("ann"))
    idle_broker.start("load_definitions = d.json\ndefinitions.skip_if_unchanged = true")
    commands("delete_user", "ann")
    stale = [{"name": "imported_definition_hash_value", "value": "an old export's"}]
    commands("import_definitions", stdin=define(global_parameters=stale))
    idle_broker.restart("kill")
    assert "403" in refusal(user="ann", password="s3cret")
    file.write_text(define("bob"))
    idle_broker.restart("stop")
    connect("bob", "s3cret").close()
