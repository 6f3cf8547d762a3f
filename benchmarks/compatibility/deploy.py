"""The older manual's `deploy` on this release, held to what that manual says of it."""

import contextlib

import yaml

from callsheet import Client
from callsheet.testing import Reply
from tests.cluster import QUICK, Cluster
from tests.model_server import ModelServer

from .examples import storekeeper, tutorial_project


def claims(manual):
    folder = tutorial_project(manual, "deployed")
    with contextlib.closing(ModelServer()) as server, Cluster(env=QUICK) as cluster:
        # A deploy first asks each model one question, with no tools.
        server.respond = lambda body: (
            storekeeper(body) if "tools" in body else Reply(content="Yes.")
        )
        settings = yaml.safe_load((file := folder / "callsheet.yaml").read_text())
        models = {"default": {"url": server.url, "name": "m"}}
        file.write_text(yaml.safe_dump(settings | {"models": models}))
        done = cluster.deploy(folder)
        yield f"deploy: {done.err}", done.code == 0
        if done.code:
            return
        with Client(cluster.url, cluster.key) as client:
            for outcome in ("reserved", "already_reserved"):
                run = client.run("reservations", {"item": "mug", "order": "17"})
                yield f"deployed, {outcome}", run.output["outcome"] == outcome
