from pathlib import Path

from callsheet.testing import Runtime, ScriptedModel, answer, call

HERE = Path(__file__).parent


def test_the_count_comes_from_the_shelf() -> None:
    model = ScriptedModel(
        answer(outcome="counted", in_stock=99),  # A guess, which is rejected.
        call("check_stock", item="mug"),
        answer(outcome="counted", in_stock=140),
    )
    with Runtime(HERE, model) as runtime:
        run = runtime.run("stock", {"item": "mug"})
    assert run.output == {"outcome": "counted", "in_stock": 140}
