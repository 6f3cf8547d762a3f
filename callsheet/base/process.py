"""Starting and tuning Callsheet's own Python processes. A user's is left as it is.

There are three kinds. They start alike, and are run differently since each is trusted differently:

- `base/process_pool.py` runs our own functions, which have no effects. So any process serves any
  tenant, and a call whose process is lost is simply made again.
- `tools/workers/` runs a project's tools, many calls at once and one tenant's in each process. They
  are forked, since importing tools is slow, and die with their executor, since they make writes.
- `tools/isolated.py` runs one call of a tool that is not trusted, under bubblewrap. Nothing is
  reused, and its result is read as JSON, since unpickling would run its code outside.
"""

import gc
import json
import sys
from collections.abc import Sequence
from pathlib import Path

PACKAGE = Path(__file__).parents[1]
_START = (
    "import importlib, json, sys; module, (path, args) = sys.argv[1], json.loads(sys.argv[2]); "
    "sys.path[:] = dict.fromkeys(path + sys.path); importlib.import_module(module).main(*args)"
)


def python_command(
    module: str, *args: int, path: Sequence[str] = (), flags: Sequence[str] = ()
) -> list[str]:
    """Calls the `main` of one of our modules in a new Python, which imports from `path` first.

    It also imports from where this package is, which on a cluster may be shipped, not installed.
    """
    given = json.dumps([[*path, str(PACKAGE.parent)], args])
    return [sys.executable, "-P", *flags, "-c", _START, module, given]


def collect_seldom() -> None:
    """Collect garbage less often. By default, a process with many runs keeps scanning them."""
    gc.freeze()
    gc.set_threshold(250_000, 10, 10)
    sys.setswitchinterval(0.0005)  # What the loop waits for a busy thread, at each system call.
