from datetime import date

import pytest

from callsheet import Crew, CrewFrozen, InvalidInput, Project, ProjectError, Role, Task
from callsheet.testing import answer, fail
from tests.desk import MODELS, ORDER, cast, events, prompt

ORDER_ID = {"type": "string", "pattern": "^ORD-[0-9]{8}$"}
FIND = {"order_id": {"find": "ORD-[0-9]{8}", "ask": "Which order?"}}


def desk(refund_route=None, **settings):
    def crew(name, route, **inputs):
        text = " ".join(f"{{{each}}}" for each in inputs)
        task = Task(name=name, agent=Role("Worker"), description=f"{name} {text}", inputs=inputs)
        return Crew([task], route=route, description=f"About {name}")

    crews = {
        "refunds": crew(
            "refunds",
            refund_route or {"patterns": "refund|退款", "inputs": FIND},
            order_id=ORDER_ID,
        ),
        "moves": crew("moves", {"patterns": ["address"]}, order_id=ORDER_ID, address="string"),
        "internal": crew("internal", None, text="string"),
    }
    return Project(models=MODELS, crews=crews, **settings)


def routed(start, *desk_lines, **settings):
    return start(desk(**settings), model=cast(desk=desk_lines, worker=[prompt]))


def reply(runtime, run, text):
    return runtime.resume(run.id, "answer", run.waiting.id, text=text)


@pytest.mark.parametrize("message", [f"REFUND {ORDER}, please", f"我要退款，订单{ORDER}坏了"])
def test_patterns_route_without_a_model(start, message):
    run = routed(start).run(message=message)
    assert (run.crew, run.output, run.usage.model_calls) == ("refunds", f"refunds {ORDER}", 1)


def test_a_model_chooses_among_the_routed_crews_and_fills_the_inputs(start):
    runtime = routed(start, answer(outcome="moves", order_id=ORDER, address="5 Elm St"))
    run = runtime.run(message=f"Send {ORDER} to 5 elm st")
    assert (run.output, events(runtime, run, "routed")[0].by) == (
        f"moves {ORDER} 5 Elm St",
        "model",
    )
    assert "internal" not in str(runtime.model.requests[0])


@pytest.mark.parametrize("value", ["ORD-99999999", "12345678", "ORD-1234567"])
def test_a_value_that_is_made_up_or_does_not_fit_is_asked_for(start, value):
    runtime = routed(start, answer(outcome="moves", order_id=value, address="5 Elm St"))
    run = runtime.run(message="Send 12345678 to 5 Elm St")
    assert (run.waiting.kind, run.waiting.message) == ("question", "What is the order id?")
    assert reply(runtime, run, f" {ORDER}\n").output == f"moves {ORDER} 5 Elm St"


@pytest.mark.parametrize("message", [f"refund {ORDER}9", f"refund {ORDER} not ORD-00000001"])
def test_a_longer_id_or_a_second_one_is_never_guessed_at(start, message):
    runtime = routed(start)
    run = runtime.run(message=message)
    assert run.waiting.message == "Which order?"
    assert reply(runtime, run, "It is ORD-00000002.").output == "refunds ORD-00000002"


@pytest.mark.parametrize("line", [answer(outcome="unclear"), answer(outcome="internal"), fail(400)])
@pytest.mark.parametrize("pick", ["1", "１", "about refunds", "Refunds."])
def test_the_third_unclear_turn_gets_a_fixed_list(start, line, pick):
    runtime = routed(start, line)
    run = runtime.run(message=f"Hm, {ORDER}")
    for _ in range(2):
        assert (run.status, run.waiting.choices) == ("waiting", [])
        run = reply(runtime, run, "you know")
    assert run.waiting.choices == ["About refunds", "About moves"]
    assert reply(runtime, run, pick).output == f"refunds {ORDER}"


def test_questions_end_and_a_rejected_one_can_be_asked_again(start):
    runtime = routed(start, answer(outcome="unclear"))
    run = runtime.run(message="Hm")
    assert runtime.resume(run.id, "reject", run.waiting.id).reason.code == "rejected"
    run = runtime.resume(run.id, "retry")
    while run.waiting:
        run = reply(runtime, run, "Hm")
    assert (run.reason.code, len(events(runtime, run, "route_unclear"))) == ("unclear", 12)


def test_a_message_that_fits_two_patterns_goes_to_the_model(start):
    run = routed(start, answer(outcome="refunds")).run(message=f"Wrong address: refund {ORDER}")
    assert (run.crew, run.usage.model_calls) == ("refunds", 2)


def test_a_key_is_routed_only_to_its_own_crews_and_a_frozen_one_is_refused(serve):
    service = serve(desk(), model=cast(desk=[answer(outcome="refunds")], worker=[prompt]))
    admin, mover = service.client(), service.client("m", crews=["moves"])
    waiting, others = mover.run(message=f"refund {ORDER}"), admin.run(message="refund")
    assert (waiting.status, waiting.crew, others.status) == ("waiting", "moves", "waiting")
    assert [each.id for each in mover.runs().runs] == [waiting.id]
    done = admin.run(message=f"refund {ORDER}")
    assert [each.id for each in admin.runs(crew="refunds").runs] == [done.id]
    admin.freeze("refunds")
    assert admin.run(message=f"refund {ORDER}").reason.code == "frozen"
    with pytest.raises(CrewFrozen):
        admin.run("refunds", {"order_id": ORDER})


def test_bad_messages_and_bad_routes_are_named(start):
    for message in (" ", "x" * 10_001):
        with pytest.raises(InvalidInput, match="1 to 10,000"):
            routed(start).run(message=message)
    with pytest.raises(ProjectError, match="pattern is not valid"):
        desk({"patterns": ["(a"]})
    with pytest.raises(ProjectError, match="Did you mean 'order_id'"):
        desk({"inputs": {"orderid": {}}})


EMAIL, DATE = ({"type": "string", "format": each} for each in ("email", "date"))
WHEN = {"type": "string", "format": "date-time"}
YEAR = date.today().year


@pytest.mark.parametrize(
    ("schema", "message", "written", "made_up"),
    [
        ("number", "Pay $1,234.50 on ORD-77", 1234.5, [77, 234.5, 1234, 0]),
        ("number", "Zahle 1.234,50 € bis 2027-03-09", 1234.5, [9, 50]),
        ("number", "退款４２.５元", 42.5, [42, 425]),
        ("integer", "A table for twenty-two", 22, [2, 1]),
        ("integer", "two thousand three hundred and five", 2305, [2000]),
        ("integer", "我要两百三十个", 230, [2]),
        ("integer", "Send 5k", 5000, [5]),
        ("string", "Pay 42.5", "42.50", ["42", "5"]),
        ({}, "Take 3,4,5", 4, [6]),
        (EMAIL, "Mail Jo.Ann@example.co.uk.", "jo.ann@example.co.uk", ["ann@example.co.uk"]),
        (EMAIL, "Mail me at ann@example.com", "ann@example.com", ["user@example.com"]),
        (DATE, "Come on March 5th", f"{YEAR}-03-05", [f"{YEAR}-03-06", "2019-03-05"]),
        (WHEN, "5 March 2031, 7pm", "2031-03-05T19:00:00Z", ["2031-03-05T19:30:00Z"]),
        (WHEN, "2031-03-05T19:30:00Z", "2031-03-05T19:30:00Z", ["2031-03-05T12:00:00Z"]),
        ({"type": "array", "items": "object"}, "2 mugs", [{"n": 2, "of": "mugs"}], [[{"n": 3}]]),
        ({"enum": [1, 2]}, "It is urgent", 1, [3]),
    ],
)
def test_only_what_the_user_wrote_becomes_an_input(start, schema, message, written, made_up):
    inputs = {"it": schema, "gift": "boolean"}
    task = Task(agent=Role("Worker"), description="{it} {gift}", inputs=inputs)
    project, values = Project(models=MODELS, crews={"main": Crew([task])}), [written, *made_up]
    fill = iter([answer(outcome="main", it=each, gift=False) for each in values])
    runtime = start(project, model=cast(desk=[lambda _: next(fill)], worker=["Noted."]))
    first, *others = [runtime.run(message=message) for _ in values]
    assert events(runtime, first, "routed")[0].input == {"it": written, "gift": False}
    assert {each.waiting.message for each in others} == {"What is the it?"}
