"""The service that KubeRay builds, and what goes on while its cluster has no head."""

import time

import psutil
import pytest
import redis
import requests
import yaml

from callsheet import Client
from callsheet.store.maintenance import GENERATION
from tests.cluster import QUICK, SIMULATED, Cluster, healthy
from tests.commands import ROOT
from tests.model_server import eventually
from tests.serve.test_deploy import PATIENCE, project

pytestmark = [pytest.mark.ray, pytest.mark.timeout(600)]


def listens(node, port):
    return {each.pid for each in node.processes()} & {
        each.pid
        for each in psutil.net_connections("tcp")
        if each.status == psutil.CONN_LISTEN and each.laddr.port == port
    }


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """With Serve's `applications` as they were when KubeRay would first have sent requests."""
    # With no replica, Serve would call a model running at once.
    models = {"default": SIMULATED | {"engine": "embedded", "replicas": {"min": 0}}}
    folder = project(tmp_path_factory.mktemp("project"), version=4, models=models, knowledge=[])
    (application,) = yaml.safe_load(
        yaml.safe_load((ROOT / "deploy/rayservice.yaml").read_text())["spec"]["serveConfigV2"]
    )["applications"]
    with Cluster(head_cpus=0, dashboard=True, env=QUICK) as cluster:
        cluster.worker = cluster.add_node(cpus=2)
        application["args"] = {"project": str(folder), "host": "127.0.0.1", "port": cluster.port}
        serve = f"http://{cluster.head.facts['dashboard']}/api/serve/applications/"
        token = {"Authorization": f"Bearer {cluster.access['RAY_AUTH_TOKEN']}"}
        config = {"proxy_location": "Disabled", "applications": [application]}
        requests.put(serve, json=config, headers=token, timeout=PATIENCE).raise_for_status()

        def ready():
            found = requests.get(serve, headers=token, timeout=PATIENCE).json()["applications"]
            assert found["callsheet"]["status"] != "DEPLOY_FAILED", yaml.dump(found["callsheet"])
            return found["callsheet"]["status"] == "RUNNING" and found

        cluster.applications = eventually(ready, seconds=PATIENCE)
        yield cluster


def test_the_application_that_kuberay_builds_is_running_only_once_its_model_is(built):
    (model,) = (each for name, each in built.applications.items() if ".model." in name)
    assert [x["state"] for x in model["deployments"]["ModelReplica"]["replicas"]] == ["RUNNING"]
    assert healthy(built.url)
    with Client(built.url, built.key) as client:
        assert client.run().effects[0].result["version"] == 4


def test_a_worker_answers_and_works_the_queue_with_a_hosted_model(built):
    assert [len(listens(each, built.port)) for each in (built.head, built.worker)] == [1, 1]
    with Client(built.url, built.key) as client:
        assert client.run().status == "completed"

    built.head.kill()
    eventually(lambda: not listens(built.head, built.port))
    with redis.Redis.from_url(built.redis) as store:
        (lock,) = store.keys(f"*:{GENERATION}")
        store.pexpire(lock, 2000)  # As it would be 28 s later.
    time.sleep(3)  # What the planner knows of the replicas is stale by then, too.
    with Client(built.url, built.key, patience=0) as client:
        runs = [client.submit() for _ in range(3)]
        assert [client.wait(run.id).status for run in runs] == ["completed"] * 3
    assert requests.get(f"{built.url}/-/healthz", timeout=10).ok
