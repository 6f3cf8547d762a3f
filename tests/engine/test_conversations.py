import asyncio

import pytest

from callsheet import AsyncClient, Crew, Project, Role, Task
from callsheet.testing import Reply, ScriptedModel, call, fail
from tests.commands import callsheet
from tests.desk import MODELS, cast, one_task, prompt


def echo(request):
    said = prompt(request).split()[-1]
    return Reply(content=f"re-{said}", delay=0.2 * (said == "m0"))


def said_in(request):
    return [each["content"] for each in request["messages"][1:]]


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
    assert said_in(runtime.model.requests[-1]) == ["a", "re-a", "e"]


def test_a_key_that_is_limited_to_a_crew_is_not_told_of_anothers_turns(serve):
    crews = {n: Crew([Task(name=n, agent=Role(n), description="{text}")]) for n in ("hr", "shop")}
    service = serve(Project(models=MODELS, crews=crews), echo)
    talk = {"user": "ann", "conversation": "c"}
    service.client().run("hr", message="salary", **talk)
    limited = service.client("till", crews=["shop"])
    for text in ("mug", "cup"):
        limited.run("shop", message=text, **talk)
    told = said_in(service.model.requests[-1])
    assert ("mug" in told, "salary" in str(told)) == (True, False)


def in_order(requests):
    return [(prompt(each).split()[-1], len(said_in(each)) // 2) for each in requests]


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
        return (
            call("ask_user", question="Which?")
            if prompt(request) == "ask"
            else str(said_in(request))
        )

    crews = {"main": Crew([Task(agent=Role("Worker"), description="{text}")], ask_user=True)}
    project = Project(models=MODELS, crews=crews, screen={"deny": "text == 'evil'"})
    client = serve(project, act, "Blue it is.").client()
    waiting, _, later = (
        client.run(input={"text": m}, conversation="c") for m in ("ask", "evil", "x")
    )
    assert ("(waiting) Which?" in later.output, "evil" in later.output) == (True, False)
    client.resume(waiting.id, "answer", waiting.waiting.id, text="blue")
    client.wait(waiting.id)
    told = client.run(message="y", conversation="c").output
    assert -1 < told.find("blue") < told.find("Blue it is.")


@pytest.mark.parametrize(("line", "told"), [("GIST", "GIST"), (fail(400), "User: t0")])
def test_a_model_rewrites_the_summary_only_where_the_crew_asks(start, line, told):
    project = talker(summarize=True, budget={"tokens": 8000})
    runtime = start(project, model=cast(note=[line], worker=[echo]))
    runs = [runtime.run(message=f"t{n} " + "so " * 100, conversation="c") for n in range(11)]
    assert {run.status for run in runs} == {"completed"}
    assert f'instructions: "{told}' in said_in(runtime.model.requests[-1])[0]
    if line == "GIST":
        assert sorted(run.usage.model_calls for run in runs) == [1] * 10 + [2]
        assert runs[-1].usage.model_calls == 1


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
