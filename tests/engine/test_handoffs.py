"""A role passes the conversation on, and a change of subject takes it to another crew."""

import pytest

from callsheet import Crew, Project, Role, Task
from callsheet.base.errors import ProjectError
from callsheet.testing import answer, call
from tests.bank import WITHIN_TOTAL, look, pay
from tests.chat import Chat
from tests.desk import HOSTED, MODELS


def to(role):
    return call("hand_off_conversation", to=role)


def desk(bank, start, models=MODELS):
    get_order, issue_refund = bank.tools(requires=WITHIN_TOTAL)
    billing = Role("Billing", goal="Pay refunds.", tools=[issue_refund], handoffs=["triage"])
    triage = Role("Triage", tools=[get_order], handoffs=[billing])
    crews = {"desk": Crew([Task(agent=triage, description="{text}")])}
    return Chat(start, Project(models=models, crews=crews))


def speakers(chat):
    return [each["messages"][0]["content"].split()[2][:-1] for each in chat.model.requests]


@pytest.mark.parametrize("models", [MODELS, HOSTED])
def test_the_other_role_has_the_thread_and_its_own_tools_and_keeps_them(bank, start, models):
    chat = desk(bank, start, models)
    run = chat.say("Refund", look(), pay(), to("billing"), look("ORD-2"), pay(), "Refunded.")
    refused = [each.problem.code for each in chat.events(run, "call_refused")]
    assert (run.status, refused, bank.lookups) == ("completed", ["unknown_tool"] * 2, ["ORD-1"])
    assert ("42.5" in str(chat.model.requests[3]["messages"]), len(bank.paid)) == (True, 1)
    chat.say("Thanks")
    chat.say("Something else", to("triage"))
    chat.say("Hello")
    chat.say("Hello", conversation="other")
    assert speakers(chat) == ["Triage"] * 3 + ["Billing"] * 5 + ["Triage"] * 3


def test_the_ledger_goes_with_it(bank, start):
    bank.left["ORD-1"] = 100
    chat = desk(bank, start)
    chat.say("Refund", look(), to("billing"), pay(), to("triage"), "Refunded.")
    run = chat.say("Thanks", to("billing"), pay())
    assert (run.waiting.kind, len(bank.paid)) == ("confirmation", 1)


def test_only_a_listed_role_can_be_handed_to_and_passing_to_and_fro_ends(bank, start):
    chat = desk(bank, start)
    run = chat.say("Hi", to("triage"), *[to("billing"), to("triage")] * 10)
    assert chat.events(run, "call_refused")[0].problem.code == "invalid_arguments"
    assert run.reason.code == "loop"


@pytest.mark.parametrize(("name", "told"), [("biling", "Unknown role"), ("triage", "itself")])
def test_a_wrong_name_is_found_before_any_run(name, told):
    task = Task(agent=Role("Triage", handoffs=[name]), description="{text}")
    with pytest.raises(ProjectError, match=told):
        Project(models=MODELS, crews={"desk": Crew([task])})


def test_a_follow_up_stays_with_its_crew_and_a_new_subject_goes_to_another(bank, start):
    def crew(name):
        task = Task(name=name, agent=Role(name, tools=tools), description="{text}")
        return Crew([task], route={"patterns": name})

    tools = bank.tools(requires=WITHIN_TOTAL)
    chat = Chat(start, Project(models=MODELS, crews={n: crew(n) for n in ("status", "refund")}))
    runs = [
        chat.say("status of ORD-1", answer(outcome="status", text="status of ORD-1"), look()),
        chat.say("And is it blue?", answer(outcome="unclear")),
        chat.say("refund it", answer(outcome="refund", text="refund it"), pay(), "Refunded."),
    ]
    assert [(run.crew, run.status) for run in runs] == [
        (name, "completed") for name in ("status", "status", "refund")
    ]
    assert ("And is it blue?" in chat.seen, bank.paid) == (True, [("ORD-1", 42.5)])
    assert chat.say("Hm", answer(outcome="unclear"), conversation="new").waiting.kind == "question"
