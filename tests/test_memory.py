from callsheet import tool
from callsheet.contracts.runs import Fact
from callsheet.engine import memory
from callsheet.testing import call
from tests.desk import one_task


@tool(effect="read")
def lookup() -> dict:
    return {"city": "Paris"}


def obey(request):
    """Stores what follows "remember" in the request."""
    said = request["messages"][1]["content"].rpartition("remember ")
    return call("remember", key="Home", value=said[2].split("!")[0]) if said[1] else "Hello."


def helper(start, *lines, memory=True):
    project = one_task(lookup, description="{text}", crew={"memory": memory})
    runtime = start(project, *(lines or (obey, "Noted.")))

    def say(text, user):
        before = len(runtime.model.requests)
        run = runtime.run(input={"text": text}, user=user)
        return run, str(runtime.model.requests[before:])

    return say


def test_a_fact_is_recalled_for_its_user_alone(start):
    say = helper(start)
    run, _ = say("remember locker 4417", "ann")
    assert (run.status, run.effects) == ("completed", [])
    assert "locker 4417" in say("Which locker?", "ann")[1]
    assert "4417" not in say("Which locker?", "bob")[1] + say("Which locker?", None)[1]


def test_a_newer_value_replaces_the_older(start):
    say = helper(start)
    say("remember Chaoyang", "ann")
    say("remember Haidian", "ann")
    prompts = say("Where?", "ann")[1]
    assert ("Haidian" in prompts, "Chaoyang" in prompts) == (True, False)


def test_a_value_that_nobody_said_is_refused(start):
    say = helper(start, call("remember", key="locker", value="44"), "Noted.")
    assert "untraceable" in say("It is 4417", "ann")[1]


def test_a_tool_does_not_overrule_the_user(start):
    def store(request):
        value = "Rome" if "I live" in request["messages"][1]["content"] else "Paris"
        return call("remember", key="city", value=value)

    say = helper(start, call("lookup"), store, "Noted.")
    say("I live in Rome", "ann")
    assert "conflict" in say("Check", "ann")[1]


def test_without_memory_or_a_user_there_is_no_remember_tool(start):
    assert (
        "'remember'"
        not in helper(start, memory=False)("Hi", "ann")[1] + helper(start)("Hi", None)[1]
    )


def test_recall_gives_the_best_three_that_have_not_faded():
    def fact(key, at=0, **more):
        return Fact(
            key=key, value="v", source="user", confidence=0.95, at=at, run_id="r", call=1, **more
        )

    facts = [fact("locker"), fact("a", 1), fact("b", 2), fact("c", 3), fact("d", 4, expires=5)]
    assert [each.key for each in memory.best(facts, "my locker?", 10)] == ["locker", "c", "b"]
    assert memory.best(facts, "my locker?", 310 * 3600) == []
