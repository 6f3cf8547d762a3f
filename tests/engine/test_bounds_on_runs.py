"""Budget and Loop: every run is bounded."""

import itertools

from callsheet import Role, Task, ToolError, tool
from callsheet.testing import Reply, ScriptedModel, call, fail
from tests.desk import MODELS, events, last_said, one_task, project_of


@tool(effect="read")
def look(at: int) -> int:
    if at < 0:
        raise ToolError("not_found", "Nothing there.")
    return at


def wanderer():
    places = itertools.count()
    return lambda request: call("look", at=next(places))


def test_steps_are_capped_at_25_by_default(start):
    run = start(one_task(look), wanderer(), repeat_last=True).run()
    assert (run.status, run.reason.code) == ("failed", "budget_exceeded")
    assert (run.usage.model_calls, run.usage.tool_calls) == (25, 24)


def test_the_last_step_is_announced_and_its_answer_must_still_hold(start):
    project = one_task(look, crew={"budget": {"steps": 2}}, validation_rules=["output == 'yes'"])
    runtime = start(project, call("look", at=1), "yes")
    assert runtime.run().status == "completed"
    assert last_said(runtime.model.requests[-1])["correction"][0]["code"] == "wrap_up"
    assert start(project, call("look", at=1), "no").run().status == "failed"


def test_no_task_is_told_to_wrap_up_because_another_is_queued(start):
    free = ScriptedModel(Reply(calls=call("look", at=1).calls, delay=0.05), "Done.")
    busy = ScriptedModel(lambda _: "Done." if free.requests[1:] else fail(429), repeat_last=True)
    roles = Role("Looker", tools=[look]), Role("Waiter", llm="busy")
    tasks = [Task(name=x.role, agent=x, description="Go.", async_execution=True) for x in roles]
    models = MODELS | {"busy": MODELS["default"] | {"name": "busy"}}
    runtime = start(project_of(*tasks, models=models), model={"default": free, "busy": busy})
    assert (run := runtime.run()).status == "completed"
    assert events(runtime, run, "model_queued")
    assert not events(runtime, run, "model_warned")


def test_tokens_are_capped_and_limit_each_request(start):
    runtime = start(one_task(look, crew={"budget": {"tokens": 300}}), wanderer(), repeat_last=True)
    assert "300 tokens" in runtime.run().reason.message
    assert [each["max_tokens"] for each in runtime.model.requests] == [300, 190, 80]


def test_the_same_call_three_times_gets_one_correction(start):
    same = call("look", at=1)
    runtime = start(one_task(look), same, same, same, "Fine.")
    assert runtime.run().status == "completed"
    assert last_said(runtime.model.requests[-1])["correction"][0]["code"] == "loop"
    run = start(one_task(look), same, repeat_last=True).run()
    assert (run.reason.code, run.usage.model_calls) == ("loop", 4)


def test_a_short_cycle_ends_the_task(start):
    run = start(one_task(look), *(call("look", at=n % 2) for n in range(20))).run()
    assert (run.reason.code, run.usage.model_calls) == ("loop", 5)


def test_the_same_error_twice_is_corrected_but_new_tries_go_on(start):
    runtime = start(one_task(look), *(call("look", at=-n) for n in range(1, 6)), "None found.")
    run = runtime.run()
    assert (run.status, len(events(runtime, run, "model_warned"))) == ("completed", 1)


def test_polling_with_changing_results_is_no_loop(start):
    ticks = itertools.count()

    @tool(effect="read")
    def poll() -> int:
        return next(ticks)

    runtime = start(one_task(poll), *[call("poll")] * 10, "Done.")
    assert events(runtime, runtime.run(), "model_warned") == []


def test_reading_again_after_each_new_write_is_no_loop(start):
    @tool
    def put(n: int) -> int:
        return n

    lines = [each for n in range(5) for each in (call("look", at=1), call("put", n=n))]
    runtime = start(one_task(look, put), *lines, "Done.")
    assert events(runtime, runtime.run(), "model_warned") == []


def test_waiting_for_a_model_to_load_costs_no_budget(start):
    import time

    from callsheet.testing import ScriptedModel

    class Slow(ScriptedModel):
        asked = None

        async def ready(self):
            self.asked = self.asked or time.monotonic()
            return time.monotonic() - self.asked > 1.5

    project = one_task(crew={"budget": {"seconds": 1}})
    assert start(project, model=Slow(Reply(content="Hello"))).run().status == "completed"
