"""The other packages' insides that Callsheet relies on, for want of a public way.

Each test fails if its package changes so that the patch stops working, or is no longer needed.
"""

import ast
import importlib.util
import inspect
import sys
from pathlib import Path
from types import ModuleType
from unittest.mock import Mock

import psutil
import pytest

from callsheet.project.crewai import library

needs_crewai = pytest.mark.skipif(not importlib.util.find_spec("crewai"), reason="needs the extra")


def test_inspect_still_trips_over_a_module_that_became_a_namespace_package(monkeypatch):
    """See `project/importing.py`."""
    made, module = compile("", "<made>", "exec"), ModuleType("replaced")
    monkeypatch.setitem(sys.modules, "replaced", module)
    module.__file__ = "/nowhere/replaced.py"
    inspect.getsourcefile(made)
    assert inspect._filesbymodname["replaced"] == module.__file__
    module.__file__ = None
    with pytest.raises(TypeError):
        inspect.getsourcefile(made)


@pytest.mark.ray
def test_a_private_cluster_is_on_loopback_and_lacks_what_ray_init_cannot_leave_out(cluster):
    """See `serve/cluster.py`."""
    import ray

    assert not any(each in inspect.getsource(ray.init) for each in ("no_monitor", "log_monitor"))
    assert [node["NodeManagerAddress"] for node in ray.nodes()] == ["127.0.0.1"]
    living = (each for each in psutil.Process().children() if each.status() != "zombie")
    started = {Path(word).name for each in living for word in each.cmdline()[:3]}
    assert {"gcs_server", "raylet"} <= started
    assert not started & {"monitor.py", "log_monitor.py", "dashboard.py"}


@pytest.mark.ray
def test_ray_names_its_draining_nodes_only_in_private(cluster):
    """See `unfit_nodes`."""
    import ray

    assert ray._private.state.state.get_draining_nodes() == {}
    assert not any("drain" in key.lower() for key in ray.nodes()[0])


@pytest.mark.ray
def test_ray_still_reads_at_import_whether_it_may_leave_loopback(monkeypatch):
    """See `serve/cluster.py`."""
    from ray._private import ray_constants, services, worker

    monkeypatch.setattr(worker, "_global_node", None)
    monkeypatch.setattr(services, "node_ip_address_from_perspective", lambda _: "outside")
    for may_leave, address in ((True, "outside"), (False, "127.0.0.1")):
        monkeypatch.setattr(ray_constants, "ENABLE_RAY_CLUSTER", may_leave)
        assert services.get_node_ip_address() == address


@pytest.mark.ray
def test_serve_still_tells_its_clusters_apart_only_by_job_id(cluster, monkeypatch):
    """Each new cluster's first job has the same id. See `serve/cluster.py`."""
    import ray
    from ray.serve import context

    monkeypatch.setattr(context, "_global_client", stale := object())
    monkeypatch.setattr(context, "_global_client_job_id", ray.get_runtime_context().get_job_id())
    assert context._get_global_client() is stale
    context._set_global_client(None)
    assert context._global_client is None


def test_ray_still_loads_an_adapter_and_keeps_vllms_config_as_the_replica_expects():
    """See `serve/replica.py`. Without vLLM these modules can be read, but not imported."""
    folder = Path(importlib.util.find_spec("ray").origin).parent / "llm/_internal/serve"

    def defined(file, name):
        nodes = ast.walk(ast.parse((folder / file).read_text()))
        return next(each for each in nodes if getattr(each, "name", None) == name)

    config = defined("core/configs/llm_config.py", "DiskMultiplexConfig")
    fields = {each.target.id for each in config.body if isinstance(each, ast.AnnAssign)}
    assert fields == {"model_id", "max_total_tokens", "local_path", "lora_assigned_int_id"}
    resolve = defined("engines/vllm/vllm_engine.py", "resolve_lora")
    assert isinstance(resolve, ast.AsyncFunctionDef)
    assert [ast.unparse(each.annotation) for each in resolve.args.args[1:]] == [config.name]
    assert "self._engine_client.vllm_config" in ast.unparse(
        defined("engines/vllm/vllm_engine.py", "VLLMEngine")
    )


@needs_crewai
def test_crewai_still_builds_a_crew_through_what_is_replaced(monkeypatch):
    """See `project/crewai/library.py`."""
    monkeypatch.setattr("socket.socket.connect", connect := Mock(side_effect=OSError))
    with library.building() as build:
        import crewai
        from crewai.knowledge.source.string_knowledge_source import StringKnowledgeSource

        sources = [StringKnowledgeSource(content="Tea is hot.")]
        agent = crewai.Agent(
            role="r", goal="g", backstory="b", llm="anthropic/x", knowledge_sources=sources
        )
        task = crewai.Task(description="d", expected_output="e", agent=agent, unknown=1)
        embedder = {"provider": "ollama", "config": {"model_name": "m"}}
        crew = crewai.Crew(
            agents=[agent], tasks=[task], memory=True, knowledge_sources=sources, embedder=embedder
        )
        assert crewai.crew.Knowledge.called
        assert crewai.memory.unified_memory.Memory.called
        assert crewai.rag.embeddings.factory.build_embedder.called
        starters = {name for name in dir(crew) if "kickoff" in name} - {*crewai.Crew.model_fields}
        for name in (each for each in starters if not each.startswith("_")):
            with pytest.raises(library.KickedOff):
                getattr(crew, name)({"topic": "tea"})
    assert (crew, {"topic": "tea"}) in build.kicked_off
    assert isinstance(agent.llm, library.stand_in())
    assert {build.origins[id(each)].file for each in (agent, task, crew)} == {__file__}
    assert "unknown" in build.origins[id(task)].keys
    assert not connect.called


@needs_crewai
def test_a_crewai_tool_still_does_its_work_in_run_and_counts_its_uses_outside_it():
    """See `project/crewai/code.py`."""
    library.crewai()
    from crewai.tools import BaseTool, tool

    @tool("double", max_usage_count=1)
    def double(n: int) -> int:
        """Double it."""
        return 2 * n

    assert BaseTool.__abstractmethods__ == {"_run"}
    assert [double._run(n=1), double._run(n=2), double.run(n=3)] == [2, 4, 6]
    assert double.run(n=4) != 8


@needs_crewai
def test_crewai_still_marks_a_crewbase_object():
    """See `_make_portable`."""
    library.crewai()
    from crewai.project import CrewBase

    with library.building(), library.own_hooks():
        assert hasattr(CrewBase(type("Desk", (), {"__module__": __name__}))(), "__crew_metadata__")


@needs_crewai
def test_a_crewai_flow_still_keeps_its_steps_state_and_outputs_where_they_are_used():
    """See `project/crewai/flows/program.py`, `reading.py` and `threads.py`."""
    import threading

    kind = type("Own", (library.crewai().Flow,), {"__module__": __name__})
    kind._skip_auto_memory = True
    steps = {"one": {"start": True, "do": {"call": "expression", "expr": "outputs.zero + state.n"}}}
    flow = kind.from_declaration(contents={"name": "Own", "methods": steps})
    flow._initialize_state({"n": 2})
    flow._method_outputs.append({"method": "zero", "output": 1})
    assert (flow._methods["one"](), flow.memory, list(flow._definition.methods)) == (
        3,
        None,
        ["one"],
    )
    assert "_cel_now" in kind.__private_attributes__
    assert callable(threading._register_atexit)
