"""What a run says of a write in doubt, before and after a person has settled it."""

from callsheet import ToolError, tool
from callsheet.cli.narration import show_result
from callsheet.testing import call
from tests.desk import one_task


def test_it_is_an_unknown_effect_and_then_a_persons_word(start, capsys):
    @tool
    def pay(who: str) -> dict:
        raise ToolError("timeout")

    project = one_task(pay, output={"receipt": "string"}, evidence={"receipt": "pay.receipt"})
    runtime = start(project, call("pay", who="ann"), '{"receipt": "R-1"}')
    run = runtime.run()
    assert (run.status, [each.args for each in run.unknown_effects]) == (
        "waiting",
        [{"who": "ann"}],
    )
    run = runtime.resume(run.id, "happened", waiting_id=run.waiting.id, result={"receipt": "R-1"})
    assert (len(run.effects), run.unknown_effects) == (1, [])
    show_result(run)
    assert "a person's word for pay.receipt" in capsys.readouterr().out
