"""The settings of the management API and the metrics, away from their defaults."""

import pytest
import requests
from api_client import HTTP_PORT, METRICS_PORT, Api
from stomp_clients import HOST, WAIT

GUEST = ("guest", "guest")


def get(port, path, **options):
    with requests.Session() as http:
        http.trust_env = False
        return http.get(f"http://{HOST}:{port}{path}", timeout=WAIT, **options)


def test_the_prefix_and_the_origins_of_the_api(idle_broker):
    idle_broker.start(
        "management.path_prefix = /mq/\n"
        "management.cors.allow_origins.1 = https://ops.example.com/\n"
    )
    assert f"{HTTP_PORT}/mq\n" in idle_broker.banner
    assert get(HTTP_PORT, "/api/whoami", auth=GUEST).status_code == 404
    for origin, is_allowed in [("https://ops.example.com", True), ("null", False)]:
        answer = get(
            HTTP_PORT, "/mq/api/whoami", auth=GUEST, headers={"Origin": origin}
        )
        assert answer.status_code == (200 if is_allowed else 401)
        assert ("Access-Control-Allow-Origin" in answer.headers) == is_allowed


def test_the_path_the_detail_and_the_login_of_the_metrics(idle_broker, amqp):
    idle_broker.start(
        "prometheus.path = /figures\nprometheus.return_per_object_metrics = true\n"
        "prometheus.authentication.enabled = true\n"
    )
    queue = amqp.queue()
    assert get(METRICS_PORT, "/figures").status_code == 401
    assert f'queue="{queue}"' in get(METRICS_PORT, "/figures", auth=GUEST).text


@pytest.mark.parametrize(
    ("line", "alarm"),
    [
        ("vm_memory_high_watermark.absolute = 1MiB", "mem_alarm"),
        ("vm_memory_high_watermark.relative = 0", "mem_alarm"),
        ("disk_free_limit.absolute = 1000000TB", "disk_free_alarm"),
    ],
)
def test_alarms(idle_broker, line, alarm):
    idle_broker.start(line)
    with Api() as api:
        assert api.get("nodes")[0][alarm] is True


def test_the_default_users_tags_and_hash(idle_broker):
    idle_broker.start(
        "default_user_tags.administrator = true\ndefault_user_tags.impersonator = true\n"
        "password_hashing_module = rabbit_password_hashing_sha512\n"
    )
    with Api() as api:
        user = api.get("users", "guest")
    assert user["tags"] == ["administrator", "impersonator"]
    assert user["hashing_algorithm"] == "rabbit_password_hashing_sha512"


def test_the_description_of_the_api_needs_a_login(idle_broker):
    idle_broker.start("management.require_auth_for_api_reference = true\n")
    assert "has no effect" not in idle_broker.log
    with Api(None) as stranger:
        assert stranger.status("GET", "openapi.json") == 401
