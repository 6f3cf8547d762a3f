import asyncio

import pytest

from callsheet import AsyncClient, Crew, Project, Role, Task
from callsheet.contracts.memory import Exchange, Summary
from callsheet.engine.policy.conversation import recent_turns
from callsheet.testing import Reply, ScriptedModel, call, fail
from tests.commands import callsheet
from tests.desk import MODELS, cast, one_task, prompt


def echo(request):
    said = prompt(request).split()[-1]
    return Reply(content=f"re-{said}", delay=0.2 * (said == "m0"))


def talker(**crew):
    return one_task(description="{text}", crew=crew)


def test_a_conversation_sees_its_own_turns_and_no_others(start):
    runtime = start(talker(), echo)
    for message, user, conversation in [
        ("a", "ann", "1"),
        ("b", "ann", "2"),
        ("c", "bob", "1"),
        ("d", "ann", None),
    ]:
        runtime.run(message=message, user=user, conversation=conversation)
    runtime.run(message="e", user="ann", conversation="1")
    assert (
        prompt(runtime.model.requests[-1])
        == 'The conversation so far:\nUser: "a"\nYou: "re-a"\n\ne'
    )


def test_a_key_that_is_limited_to_a_crew_is_not_told_of_anothers_turns(serve):
    crews = {n: Crew([Task(name=n, agent=Role(n), description="{text}")]) for n in ("hr", "shop")}
    service = serve(Project(models=MODELS, crews=crews), echo)
    talk = {"user": "ann", "conversation": "c"}
    service.client().run("hr", message="salary", **talk)
    limited = service.client("till", crews=["shop"])
    for text in ("mug", "cup"):
        limited.run("shop", message=text, **talk)
    told = prompt(service.model.requests[-1])
    assert ("mug" in told, "salary" in told) == (True, False)


def in_order(requests):
    return [(prompt(each).split()[-1], prompt(each).count("You: ")) for each in requests]


async def test_messages_sent_at_once_are_taken_in_order_whatever_their_priority(serve):
    service = serve(talker(), echo, limits={"each_tenant": {"concurrency": 1}})
    async with AsyncClient(service.url, service.admin) as client:
        priorities = enumerate(["normal", "low", "normal", "high"])
        runs = [
            await client.submit(message=f"m{n}", conversation="c", priority=p)
            for n, p in priorities
        ]
        await client.cancel(runs[2].id)
        await asyncio.gather(*(client.wait(run.id) for run in runs))
    assert in_order(service.model.requests) == [("m0", 0), ("m1", 1), ("m3", 2)]


async def test_so_they_are_without_a_service(start):
    runtime = start(talker(), echo)
    runtime.run(message="warm")
    await asyncio.gather(*(runtime.arun(message=f"m{n}", conversation="c") for n in range(4)))
    assert in_order(runtime.model.requests[1:]) == [(f"m{n}", n) for n in range(4)]


def test_a_waiting_run_holds_up_no_other_and_a_denied_message_is_not_passed_on(serve):
    def act(request):
        return call("ask_user", question="Which?") if prompt(request) == "ask" else prompt(request)

    crews = {"main": Crew([Task(agent=Role("Worker"), description="{text}")], ask_user=True)}
    project = Project(models=MODELS, crews=crews, screen={"deny": "text == 'evil'"})
    client = serve(project, act, "Blue it is.").client()
    waiting, _, later = (client.run(message=m, conversation="c") for m in ("ask", "evil", "x"))
    assert ("(waiting) Which?" in later.output, "evil" in later.output) == (True, False)
    client.resume(waiting.id, "answer", waiting.waiting.id, text="blue")
    client.wait(waiting.id)
    assert client.run(message="y", conversation="c").output.startswith(
        'The conversation so far:\nUser: "ask\\nblue"\nYou: "Blue it is."'
    )


def test_older_turns_and_all_after_half_an_hour_become_a_summary():
    turns = [Exchange(run_id=str(n), at=n, said=f"s{n} " * 99, reply="r") for n in range(40)]
    told = recent_turns(turns, 100)
    assert [each.run_id for each in told.turns] == [str(n) for n in range(34, 40)]
    assert ("s0" in told.summary, "s33" in told.summary, len(told.summary) < 2100) == (True,) * 3
    assert (recent_turns(turns, 1900).turns, "s39" in recent_turns(turns, 1900).summary) == (
        [],
        True,
    )
    turns[-1] = turns[-1].model_copy(update={"summary": Summary(text="GIST", covers=32, at=39)})
    assert recent_turns(turns, 100).summary.startswith("GIST\nUser: s33")
    assert "GIST" not in recent_turns(turns, 25 * 3600).summary


@pytest.mark.parametrize(("line", "told"), [("GIST", "GIST"), (fail(400), "User: t0")])
def test_a_model_rewrites_the_summary_only_where_the_crew_asks(start, line, told):
    runtime = start(talker(summarize=True), model=cast(note=[line], worker=[echo]))
    runs = [runtime.run(message=f"t{n}", conversation="c") for n in range(11)]
    assert {run.status for run in runs} == {"completed"}
    assert f'Earlier, in short: "{told}' in prompt(runtime.model.requests[-1])
    if line == "GIST":
        assert [run.usage.model_calls for run in runs] == [1] * 9 + [2, 1]


def test_chat_routes_asks_and_follows_up_and_memory_commands_work(serve):
    order = {"order_id": {"find": "ORD-[0-9]+", "ask": "Which order?", "from_conversation": True}}
    task = Task(agent=Role("Worker"), description="{order_id}")
    project = Project(models=MODELS, crews={"status": Crew([task], route={"inputs": order})})
    service = serve(
        project, model=ScriptedModel(lambda r: f"\x1b[2J{prompt(r).split()[-1]} has shipped")
    )
    at, key = ["--server", service.url], {"CALLSHEET_API_KEY": service.admin}
    done = callsheet(
        "chat",
        "--user",
        "ann",
        *at,
        env=key,
        stdin="Where is it?\nORD-7\n\nAnd has that one shipped?\n",
    )
    assert done.out.splitlines() == ["Which order?", *["\\x1b[2JORD-7 has shipped"] * 2]
    assert (
        "home = Haidian" in callsheet("memory", "set", "ann", "home", "Haidian", *at, env=key).out
    )
    assert (
        callsheet("memory", "erase", "ann", "--yes", *at, env=key).out == "Erased, with 2 runs.\n"
    )
    assert service.client().facts("ann") == []
