import pytest

from callsheet import Crew, Project, ProjectError, Role, Task
from callsheet.models.client import ModelError
from callsheet.testing import Runtime, ScriptedModel, answer
from tests.desk import MODELS, events
from tests.embedding import RealEncoder

pytestmark = [pytest.mark.model, pytest.mark.xdist_group("examples")]
ENGLISH = {
    "refunds": ["I want my money back", "Please refund this order", "It broke, can I return it?"],
    "status": ["Where is my parcel?", "Has my order shipped yet?", "When will it be delivered?"],
    "address": ["I have moved house", "Change my delivery address", "Send it to another address"],
}
CHINESE = {
    "refunds": ["我要退款", "东西坏了，能退货吗", "请把钱退给我"],
    "status": ["我的包裹到哪了", "订单发货了吗", "什么时候能送到"],
    "address": ["我搬家了", "修改收货地址", "请寄到另一个地址"],
}


def shop(routes, **settings):
    def crew(name, route):
        task = Task(name=name, agent=Role("Worker"), description=name)
        return Crew([task], route=route, description=f"Ask about {name}", personal_data=True)

    crews = {name: crew(name, route) for name, route in routes.items()}
    return Project(**{"models": MODELS} | settings, crews=crews)


def by_examples(examples):
    return {name: {"examples": each} for name, each in examples.items()}


@pytest.mark.parametrize("examples", [ENGLISH, CHINESE], ids=["english", "chinese"])
def test_either_language_is_routed_by_meaning_with_no_model(examples):
    wanted = {
        "I'd like to be reimbursed for this purchase": "refunds",
        "my package still hasn't arrived": "status",
        "I need to update the shipping address": "address",
        "这个不想要了，退钱吧": "refunds",
        "快递什么时候到": "status",
        "我想换个收件地址": "address",
    }
    with Runtime(shop(by_examples(examples)), ScriptedModel("Hello")) as runtime:
        runs = {message: runtime.run(message=message) for message in wanted}
        # Three examples in the other language may leave a message open. None is routed wrongly.
        open_ = [each for each, run in runs.items() if run.crew not in wanted.values()]
        assert [each.isascii() for each in open_] in ([], [examples is CHINESE])
        runs = {message: run for message, run in runs.items() if message not in open_}
        assert {message: run.crew for message, run in runs.items()}.items() <= wanted.items()
        for run in runs.values():
            assert (events(runtime, run, "routed")[0].by, run.usage.model_calls) == ("examples", 1)


@pytest.mark.parametrize("message", ["Who won the World Cup?", "今天天气怎么样"])
def test_what_they_leave_open_goes_to_a_model_and_the_answer_is_matched_again(message):
    model = ScriptedModel(answer(outcome="unclear"), "Hello")
    with Runtime(shop(by_examples(ENGLISH)), model) as runtime:
        run = runtime.run(message=message)
        assert (run.waiting.kind, len(model.requests)) == ("question", 1)
        run = runtime.resume(run.id, "answer", run.waiting.id, text="Where's my package?")
        assert (run.crew, run.output) == ("status", "Hello")


def test_patterns_come_first_and_examples_choose_only_among_those_that_fit():
    routes = by_examples(ENGLISH)
    routes["address"]["patterns"], routes["refunds"]["patterns"] = ["parcel"], ["my"]
    with Runtime(shop(routes), ScriptedModel(answer(outcome="unclear"))) as runtime:
        assert runtime.run(message="Where is the parcel?").crew == "address"
        assert runtime.run(message="Where is my parcel?").status == "waiting"
        assert runtime.run(message="Refund my parcel, I want the money back").crew == "refunds"


def test_a_crew_without_examples_keeps_its_messages():
    routes = by_examples(ENGLISH) | {"delivery prices": {}}
    with Runtime(shop(routes), ScriptedModel(answer(outcome="delivery prices"), "5")) as runtime:
        run = runtime.run(message="What is the price of delivery?")
        assert (run.crew, events(runtime, run, "routed")[0].by) == ("delivery prices", "model")


def test_an_embedder_of_ones_own_sees_no_personal_data_and_may_be_down():
    class Flaky(RealEncoder):
        down = True

        async def ready(self):
            if self.down:
                raise ModelError("model_error", "It is down.")
            return True

    models = MODELS | {"own": {"url": "http://127.0.0.1:1/v1", "name": "own"}}
    project = shop(by_examples(ENGLISH), models=models, routing={"embedder": "own"})
    own, chat = Flaky(), ScriptedModel(answer(outcome="status"), "Hello")
    with Runtime(project, {"default": chat, "own": own}) as runtime:
        run = runtime.run(message="Where is my parcel?")
        assert events(runtime, run, "examples_matched")[0].problem.code == "no_embedder"
        assert (run.status, run.crew) == ("completed", "status")
        own.down = False
        run = runtime.run(message="Where is my parcel? ann@example.com")
        assert events(runtime, run, "examples_matched")[0].nearest == "status"
        assert own.texts[-1] == "Where is my parcel? a***@example.com"


def test_the_embedder_is_started_only_where_a_message_can_be_routed():
    compiled = shop(by_examples(ENGLISH)).compiled
    assert set(compiled.models) == {"default", "(examples)", "(English examples)"}
    assert set(compiled.only("status").models) == {"default"}
    with pytest.raises(ProjectError, match="5,000 is the most"):
        shop({"a": {"examples": ["a"] * 5001}})
