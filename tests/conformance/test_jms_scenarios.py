"""Open MQ's own Java client."""

import pytest
from java import PATIENCE, pass_jms_scenarios
from openmq_clients import HOST
from openmq_services import MAPPER_PORT, WS_PORT

pytestmark = [pytest.mark.slow, pytest.mark.timeout(2 * PATIENCE)]


@pytest.mark.parametrize(
    "address",
    [f"mq://{HOST}:{MAPPER_PORT}", f"mqws://{HOST}:{WS_PORT}/wsjms"],
    ids=["mq", "mqws"],
)
def test_scenarios(address):
    pass_jms_scenarios(address)
