"""What a version keeps, what a newer one must show, and what goes with an old one."""

import asyncio
import contextlib
import sys

import pytest
import yaml
from aiohttp import web

from callsheet import Project, Unavailable
from callsheet.actors.driver import Driver
from callsheet.contracts.runs import Submission
from callsheet.engine.report import report
from callsheet.project.pinning import pin
from callsheet.roles.admission import admit
from callsheet.roles.settings import ModelSpec
from callsheet.serve import copies
from callsheet.serve.generation import Generation
from callsheet.serve.model_check import changed, require_answers
from callsheet.serve.release import Release
from callsheet.service.cleanup import clear_unused, declare_use
from callsheet.service.local import LocalBackend
from callsheet.service.prepare import prepare
from callsheet.store import versions
from callsheet.testing import ScriptedModel, call
from callsheet.testing.runtime import in_process_pools
from tests.cluster import free_port
from tests.desk import write_project
from tests.engine.test_changing_projects import decide
from tests.store.test_versions import take_over

TOOLS = '''
import sys
from pathlib import Path
from callsheet import tool

HERE = Path(__file__).parent
sys.path.insert(0, str(HERE / "lib"))

@tool(impact="high")
def pay() -> list:
    """Pay."""
    import helper, rates
    from shop.prices import PRICE
    (HERE / "ledger").write_text("paid")
    return ["first", helper.EDIT, rates.EDIT, PRICE]
'''


def written(folder, llm="default", others=(), handbook="Work starts at nine."):
    models = {name: {"url": "http://127.0.0.1:9/v1", "name": name} for name in (llm, *others)}
    crews = {"main": {"tasks": ["job"]}} | {name: {"tasks": [name]} for name in others}
    settings = {"name": "shop", "models": models, "crews": crews, "knowledge": ["docs"]}
    files = {
        "callsheet.yaml": yaml.safe_dump(settings),
        "roles/clerk.yaml": f"role: Clerk\ntools: [pay]\nllm: {llm}",
        "contracts/job.yaml": "agent: clerk\ndescription: Pay.",
        "tools.py": TOOLS,
        "docs/handbook.md": handbook,
        **dict.fromkeys(("helper.py", "lib/rates.py"), "EDIT = 1"),
        "shop/prices.py": "PRICE = 1",
    }
    for name in others:
        files[f"roles/{name}.yaml"] = f"role: Other\nllm: {name}"
        files[f"contracts/{name}.yaml"] = f"agent: {name}\ndescription: Talk."
    return Project.load(write_project(folder, files)).compiled


@pytest.fixture(autouse=True)
def _imports(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    pin(tmp_path, None)
    for name in ("helper", "rates", "shop", "shop.prices"):
        sys.modules.pop(name, None)


def test_an_executor_that_starts_after_edits_has_the_files_as_they_were(tmp_path, address):
    compiled = written(tmp_path)
    name = copies.keep(tmp_path, compiled)
    edits = {"tools.py": "def broken(:", "callsheet.yaml": "[", "tools/new.py": "import absent"}
    edits |= {"helper.py": "EDIT = 2", "lib/rates.py": "EDIT = 2", "shop/prices.py": "PRICE = 2"}
    write_project(tmp_path, edits)
    (tmp_path / "docs/handbook.md").unlink()
    loaded = copies.load(tmp_path, name, compiled.choices, address)
    assert loaded.crews["main"].digest == compiled.crews["main"].digest
    assert loaded.functions["pay"]() == ["first", 1, 1, 1]
    assert (tmp_path / "ledger").read_text() == "paid"


def test_what_tools_write_makes_no_new_version_and_an_edit_does(tmp_path):
    first = copies.keep(tmp_path, compiled := written(tmp_path))
    write_project(tmp_path, {"orders.json": "[]", "venv/pyvenv.cfg": "", "venv/a.py": ""})
    assert copies.keep(tmp_path, compiled) == first
    write_project(tmp_path, {"helper.py": "EDIT = 2"})
    copies.discard_all_but(tmp_path, {f"copy:{copies.keep(tmp_path, compiled)}"})
    with pytest.raises(Unavailable, match="no longer"):
        copies.path_of(tmp_path, first)


async def driven(store, compiled, models, run_id=None):
    async with in_process_pools(store, compiled, models) as pools:
        run_id = run_id or await LocalBackend(store, compiled).start(Submission(crew="main"))
        return report(await Driver(store, pools, await store.queue.take(run_id)).drive())


@pytest.mark.parametrize(("llm", "others"), [("large", ()), ("large", ("default",))])
async def test_a_run_goes_on_with_its_roles_model_if_its_own_has_gone(store, tmp_path, llm, others):
    run = await driven(store, written(tmp_path, "small"), {"small": ScriptedModel(call("pay"))})
    await decide(store, run, "approve")
    models = {llm: ScriptedModel("Done.")} | {name: ScriptedModel("Wrong.") for name in others}
    run = await driven(store, written(tmp_path, llm, others), models, run.id)
    assert (run.status, run.output, len(run.effects)) == ("completed", "Done.", 1)


@pytest.mark.parametrize(
    ("status", "told"),
    [(200, None), (429, None), (404, "HTTP 404: No such model"), (401, "HTTP 401")],
)
async def test_a_model_at_a_url_has_to_know_its_name_and_key(server, status, told):
    if status != 200:
        refusal = {"error": {"message": "No such model"}}
        server.respond = lambda _: web.json_response(refusal, status=status)
    urls = [server.url, *[f"http://127.0.0.1:{free_port()}/v1"] * (status == 200)]
    with pytest.raises(Unavailable, match=told) if told else contextlib.nullcontext():
        await require_answers({"default": ModelSpec(url=urls, name="typo")})
    assert [each["model"] for each in server.requests] == ["typo"]


def test_only_a_model_with_new_settings_is_tried():
    same, other = (ModelSpec(url="http://127.0.0.1:9/v1", name=name) for name in "ab")
    assert changed({"renamed": same, "default": other}, {"default": same}) == ["default"]


async def begun(store, compiled):
    release = Release.of(compiled, host="127.0.0.1", port=1, sources="copy")
    release = await release.begin(store, "ann")
    await prepare(store, compiled)
    return release


async def test_a_version_that_does_not_lead_takes_no_queue_and_starts_no_job(store, tmp_path):
    old = Generation(store, await begun(store, written(tmp_path)))
    await take_over(store)
    new = Generation(store, release := await begun(store, written(tmp_path, "large")))
    started = asyncio.Event()

    async def job(_):
        started.set()

    waiting = asyncio.create_task(new.once_active([job])[0](store))
    assert [await old.hold_queue(), await new.hold_queue(), started.is_set()] == [
        True,
        False,
        False,
    ]
    await store.versions.change(lambda history: history.note(release.rollout, ready=True))
    assert [await new.hold_queue(), await old.hold_queue()] == [True, False]
    await waiting
    await store.versions.change(lambda history: history.fail(release.rollout, "No gateway."))
    assert [await old.hold_queue(), await new.hold_queue()] == [True, False]


async def test_parts_stay_for_runs_scripts_and_rollbacks_and_no_longer(
    store, tmp_path, monkeypatch
):
    monkeypatch.setattr(versions, "KEPT", 2)
    projects, names = {}, ("unused", "completed", "waiting", "script", "previous", "active")
    for name in (*names, "failed"):
        projects[name] = compiled = written(tmp_path, handbook=name)
        release = await begun(store, compiled)
        if name == "failed":
            await store.versions.change(
                lambda history, own=release: history.fail(own.rollout, "No.")
            )
            break
        await take_over(store)
        if name in ("completed", "waiting"):
            line = "Done." if name == "completed" else call("pay")
            assert (await driven(store, compiled, {"default": ScriptedModel(line)})).status == name
    await declare_use(store, projects["script"])

    async def stored(kind):
        keys = await store.connection.command("KEYS", store.keys.tagged(kind, "*"))
        return {key.decode().rpartition(":")[2][:-1] for key in keys}

    async def having():
        crews = {name: each.crews["main"] for name, each in projects.items()}
        definitions, knowledge = await stored("crew"), await stored("knowledge")
        return (
            {name for name, each in crews.items() if each.digest in definitions},
            {name for name, each in crews.items() if each.documents.keys() <= knowledge},
        )

    await store.maintenance.hold("shift:0a1b2c3d", "here", 60)  # A service of format 1.
    assert (await clear_unused(store), await having()) == (False, (set(projects), set(projects)))
    await store.maintenance.hold("shift:0a1b2c3d", "here", 0)
    assert await clear_unused(store)
    assert await having() == (set(names[1:]), set(names[2:]))
    assert len(await stored("release")) == 2


async def test_a_router_stays_while_the_crews_that_it_leads_to_do(store, tmp_path):
    await begun(store, compiled := written(tmp_path, others=("large",)))
    await take_over(store)
    router = admit(compiled, Submission(message="Hello"), None).definition
    await store.catalog.publish(router)
    assert (bool(router.routes), await clear_unused(store)) == (True, True)
    assert await store.connection.command("EXISTS", store.keys.tagged("crew", router.digest))
