import pytest

from callsheet import Project, ProjectError
from callsheet.project.checks.project import check
from callsheet.project.loader import read_folder
from tests.desk import write_project

TOOLS = '''
from callsheet import tool

@tool
def pay(order_id: str, count: int = 1) -> dict:
    """Pay."""

def total(lines: list[int]) -> int: ...
'''
CREWS = "crews:\n  main:\n    tasks: [job]\n"
PAY = "tool: pay\nargs:\n  order_id: input.id\n"


def written(folder, job, crews=CREWS, **others):
    files = {f"contracts/{name}.yaml": text for name, text in {"job": job, **others}.items()}
    return write_project(folder, files | {"callsheet.yaml": crews, "tools.py": TOOLS})


@pytest.mark.parametrize(
    ("job", "line", "said"),
    [
        ("description: x\ntool: payy", 2, "Unknown tool 'payy'. Did you mean 'pay'?"),
        ("description: x\ncrew: mian", 2, "Unknown crew 'mian'"),
        ("description: x\ncrew: main", 2, "circle: main > main"),
        ("description: x\npython: tools.totl", 2, "cannot be imported"),
        ("description: x\npython: tools.pay", 2, "`tool: pay`"),
        ("python: tools.total\nargs:\n  lines: 5", 3, "'lines' cannot fit 'tools.total'"),
        (PAY + "on_error: {task: nobody}", 4, "Unknown task 'nobody'"),
        (PAY + "on_error: {task: job}", 4, "circle: job > job"),
        (PAY + "on_error: ignore", 4, "'fail' or 'skip'"),
        (PAY + "until: output.ok", 4, "no bound"),
        (PAY + "until: outpt.ok\nmax_rounds: 2", 4, "names 'outpt'"),
        (PAY + "sleep: 5", 4, "both 'tool' and 'sleep'"),
        (PAY + "  cuont: 2", 4, "'cuont' is no argument of 'pay'. Did you mean 'count'?"),
        (PAY + "  count: 1.5", 4, "cannot fit 'pay'"),
        (PAY + "  count: input.id\ninputs: {id: string}", 4, "`input.id` is string, not integer"),
        (PAY + "  count: context.nothing.n", 4, "names 'nothing'"),
        (PAY + "undo:\n  tool: pay\n  args: {count: 1}", 6, "'order_id' of 'pay' is missing"),
        (PAY + "guardrail: Be kind.", 4, "has none"),
        ("tool: pay\nargs: {count: 1}", 2, "'order_id' of 'pay' is missing"),
        ("sleep: now + duration('1d')", 1, "write '24h'"),
        (PAY + "  count: input.id.size() + int('x')", 4, "is not valid"),
        ("sleep: 01/06/2027", 1, "01/06/2027 is arithmetic"),
        ("sleep: 2027-13-01", 1, "is arithmetic"),
        (PAY + "condition: now > 2027-06-01", 4, "2027-06-01 is arithmetic"),
        (PAY + "for_each: input.id\ninputs: {id: string}", 4, "`input.id` is string"),
        (PAY + "  count: index", 4, "names 'index'"),
        ("tool: pay\nargs:\n  order_id: sea", 3, "\"'sea'\""),
        ("tool: pay\nargs:\n  order_id: sea view", 3, "\"'sea view'\""),
        ("tool: pay\nargs:\n  order_id: '{id}'", 3, "write input.id"),
        ("sleep: 5\nargs: {a: 1}", 2, "'args' has no effect"),
        ("wait_for:\n  event: e\n  key: order_id", 3, "names 'order_id'"),
    ],
)
def test_a_fault_of_a_step_has_its_file_and_line(tmp_path, job, line, said):
    with pytest.raises(ProjectError) as raised:
        Project.load(written(tmp_path, job))
    (fault,) = raised.value.faults
    assert (fault.file, fault.line) == ("contracts/job.yaml", line)
    assert said in str(fault)


@pytest.mark.parametrize(
    ("schedule", "said"),
    [
        ("cron: 61 * * * *", "not a cron line"),
        ("cron: 0 0 30 2 *", "not a cron line"),
        ("timezone: Mars/Olympus\n      cron: 0 9 * * *", "Unknown time zone"),
        ("input: {n: 1}\n      cron: 0 9 * * *", "'n' is not an input"),
    ],
)
def test_a_fault_of_a_schedule_has_its_line(tmp_path, schedule, said):
    with pytest.raises(ProjectError) as raised:
        Project.load(written(tmp_path, "sleep: 1", f"{CREWS}    schedule:\n      {schedule}"))
    (fault,) = raised.value.faults
    assert (fault.file, fault.line, said in fault.message) == ("callsheet.yaml", 5, True)


def test_reading_a_task_that_may_have_failed_is_warned_of(tmp_path):
    folder = written(
        tmp_path,
        "tool: pay\nargs: {order_id: context.first.id}",
        CREWS.replace("[job]", "[first, job]"),
        first="wait_for: {event: e}\non_error: skip",
    )
    warnings = check(read_folder(folder)).findings.warnings
    (warning,) = (each for each in warnings if each.file == "contracts/job.yaml")
    assert (warning.line, "has(context.first)" in warning.mend) == (2, True)


@pytest.mark.parametrize("when", ["2031-06-01", "2031-06-01T02:00:00+02:00", "2031-06-01 00:00:00"])
def test_a_bare_date_is_a_date(tmp_path, start, when):
    run = start(Project.load(written(tmp_path, f"sleep: {when}"))).run()
    assert run.waiting.expires == pytest.approx(1938038400, abs=0.01)
