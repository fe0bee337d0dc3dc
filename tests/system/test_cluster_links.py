"""In a cluster each link runs on one node, and moves when that goes."""

import neighbour
import pytest
from cluster import Cluster
from links import Side, Traffic, mqtt_client
from ports import free_port
from stomp_clients import HOST

pytestmark = [pytest.mark.slow, pytest.mark.timeout(240)]


def test_links_move_with_a_killed_node_and_lose_nothing(tmp_path):
    (tmp_path / "other").mkdir()
    with Cluster(tmp_path) as cluster, neighbour.ferrymq(tmp_path / "other") as other:
        first, *rest = cluster.start().nodes
        here, there = Side(first.offset), Side(other.offset)
        for side, queue in ((here, "moved"), (here, "q"), (there, "out")):
            side.queue(queue, **{"x-queue-type": "quorum"})
        here.shovel("s", src_uri=there.uri(), src_queue="out", dest_queue="moved")
        here.set(
            "mqtt-bridge",
            "b",
            {"address": f"{HOST}:{1883 + other.offset}", "topic": "t in"},
        )
        here.federate("q", there, "queues")
        for name in "bq":
            here.link(name)
        holder = next(it for it in cluster.nodes if it.name == here.link("s")["node"])
        here = Side(next(it for it in (first, *rest) if it is not holder).offset)
        assert [it["name"] for it in here.api.get("links")].count("s") == 1
        with Traffic.of_amqp(there, "", "out") as traffic:
            traffic.await_more()
            holder.kill()
            traffic.await_more()
            traffic.finish()
        assert here.link("s", pending=0)["node"] != holder.name
        traffic.check(here.texts("moved", "end"))
        for name in "bq":
            assert here.link(name)["node"] != holder.name
        there.publish("", "q", "federated")
        assert here.texts("q", "federated") == ["federated"]
        subscriber, publisher = (mqtt_client(1883 + it.offset) for it in (here, there))
        subscriber.subscribe("t", 1)
        publisher.publish("t", "bridged", 1)
        assert subscriber.payloads(1) == ["bridged"]
        for client in (subscriber, publisher):
            client.close()
        assert sorted(it["name"] for it in here.api.get("links")) == ["b", "q", "s"]


def test_a_full_queue_of_another_node_refuses_in_order(tmp_path):
    (tmp_path / "other").mkdir()
    with Cluster(tmp_path) as cluster, neighbour.ferrymq(tmp_path / "other") as other:
        entry, owner, _ = (Side(it.offset) for it in cluster.start().nodes)
        edge, texts = Side(other.offset), ["first", "second and", "3"]
        limit = {"x-max-length-bytes": 10, "x-overflow": "reject-publish"}
        for name in "sb":
            owner.queue(name, "amq.topic", name, **limit)
        edge.queue("s")
        edge.publish("", "s", *texts)
        edge.shovel("s", src_queue="s", dest_uri=entry.uri(), dest_queue="s")
        edge.set("mqtt-bridge", "b", {"address": f"{HOST}:{free_port()}", "topic": "b"})
        edge.publish("amq.topic", "b", *texts)
        edge.set(
            "mqtt-bridge",
            "b",
            {"address": f"{HOST}:{1883 + entry.offset}", "topic": "b"},
        )
        for name in "sb":
            edge.link(name, "blocked")
            assert owner.texts(name, "3") == texts
