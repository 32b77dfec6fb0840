"""A campaign on two Ray nodes on loopback, of which one is killed midway."""

import json
import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.alone]
BIN = Path(sys.executable).parent
# Without this, Ray takes 127.0.0.1 to mean the machine's public address.
LOOPBACK = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_health_check_period_ms": "500",
    "RAY_health_check_initial_delay_ms": "0",
}
CAMPAIGN = ("campaign", "spa_plain", "--env", "babyai/goto", "--cycles", "2", "--seeds", "500-503", "--json")
CAMPAIGN += ("--set", "max_steps=6", "--set", "test_inference_seeds=2", "--set", "bag_size=6", "--set", "pool_size=4")


def test_a_campaign_that_loses_a_node_gives_the_same_results(rapoa, serve, logged, free_port, wait_for):
    pytest.importorskip("ray")
    os.environ.update(LOOPBACK)
    from ray.cluster_utils import Cluster

    words = (*CAMPAIGN, "--api-base", serve().url)
    local = rapoa(*words, "--out", "local")[1]
    port = free_port
    with ExitStack() as stack:
        tracking = stack.enter_context(subprocess.Popen([BIN / "rapoa", "ui", "--port", str(port)]))
        stack.callback(tracking.terminate)
        os.environ["MLFLOW_TRACKING_URI"] = f"http://127.0.0.1:{port}"
        node = {"num_cpus": 1, "node_ip_address": "127.0.0.1", "object_store_memory": 100_000_000}
        cluster = Cluster(initialize_head=True, head_node_args=node | {"include_dashboard": False})
        stack.callback(cluster.shutdown)
        second = cluster.add_node(**node)
        wait_for(f"http://127.0.0.1:{port}/health", tracking)
        command = [BIN / "rapoa", *words, "--ray", cluster.address, "--out", "spread"]
        run = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE))
        stack.callback(run.kill)

        def busy():
            states = [json.loads(path.read_text()) for path in Path("spread/jobs").glob("*/status.json")]
            return sum(each["state"] == "running" for each in states) == 2

        wait_for(busy, run)
        cluster.remove_node(second, allow_graceful=False)
        spread = json.loads(run.communicate(timeout=600)[0])
        searches = [each for each in logged()[1] if each.data.tags.get("rapoa.kind") == "optimize"]

    def essence(result):
        return [each | {"program": Path(each["program"]).read_text()} for each in result["results"]]

    assert not spread["failed"] and len(spread["results"]) == 5 and essence(spread) == essence(local)
    assert len(searches) == 10 and {each.info.status for each in searches} == {"FINISHED"}
