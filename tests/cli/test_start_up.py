"""What each command pays before and after its work."""

from tests.api_server import ApiServer
from tests.commands import callsheet

REPORT = """
import atexit, gc, sys
before = sum(each["collections"] for each in gc.get_stats())

@atexit.register
def report():
    print(sum(each["collections"] for each in gc.get_stats()) - before, len(gc.get_objects()))
    print(*sys.modules)
"""


def test_a_command_for_a_service_loads_no_engine_and_hardly_collects(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(REPORT)
    env = {"CALLSHEET_API_KEY": "key", "PYTHONPATH": str(tmp_path)}
    with ApiServer() as service:
        done = callsheet("freeze", "refunds", "--server", service.url, env=env)
    told, counts, modules = done.out.splitlines()
    assert told == "The crew refunds takes no new runs now."
    collections, left_to_scan = map(int, counts.split())
    assert collections < 50
    assert left_to_scan < 1000
    assert not {"ray", "redis", "callsheet.engine.fold"} & {*modules.split()}


def test_a_file_that_a_project_leaves_open_is_flushed(tmp_path):
    (tmp_path / "callsheet.yaml").write_text("crews: {}")
    code = f"log = open({str(tmp_path / 'log')!r}, 'w')\nlog.write('kept')\ndef note(): ...\n"
    (tmp_path / "tools.py").write_text(code)
    callsheet("check", tmp_path)
    assert (tmp_path / "log").read_text() == "kept"
