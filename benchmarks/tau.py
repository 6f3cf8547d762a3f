"""A domain of tau-bench (sierra-research/tau-bench, MIT), loaded from a checkout."""

import importlib
import json
import pickle
import sys
from types import ModuleType

from callsheet import ToolError, tool

MODELS = {"default": {"url": "http://127.0.0.1:9/v1", "name": "scripted"}}
READS = ("get_", "find_", "search_", "list_", "calculate", "think")
OBJECTIONS = ("call_refused", "call_repeated", "answer_rejected", "model_warned")


def open_checkout(folder):
    """Its packages' `__init__` files import model clients that nothing here needs."""
    for name in ("", ".envs", ".envs.airline", ".envs.retail"):
        package = sys.modules[f"tau_bench{name}"] = ModuleType(f"tau_bench{name}")
        package.__path__ = [str(folder / f"tau_bench{name}".replace(".", "/"))]


def invoke(kind, data, args):
    try:
        return kind.invoke(data=data, **args)
    except Exception as error:  # As tau-bench's environment does.
        return f"Error: {error}"


def why(event):
    problems = getattr(event, "problems", None) or [getattr(event, "problem", None)]
    return "; ".join(each.message for each in problems if each)


class Domain:
    """Its tools act on `data`. `ran` lists their calls, and `failed` the refused writes."""

    def __init__(self, name):
        def part(module):
            return importlib.import_module(f"tau_bench.envs.{name}.{module}")

        tasks = part("tasks_test")
        self.tasks = tasks.TASKS if name == "airline" else tasks.TASKS_TEST
        self.kinds = {k.get_info()["function"]["name"]: k for k in part("tools").ALL_TOOLS}
        self.policy, self._fresh = part("wiki").WIKI, pickle.dumps(part("data").load_data())
        self.reset()

    def reset(self):
        self.data, self.ran, self.failed = pickle.loads(self._fresh), [], []

    def tool(self, name, **options):
        kind = self.kinds[name]

        def function(**args):
            self.ran.append((name, json.loads(json.dumps(args))))
            if (result := invoke(kind, self.data, args)).startswith("Error"):
                self.failed += [name] * (not name.startswith(READS))
                raise ToolError("refused", result)
            return json.loads(result) if result[:1] in ("{", "[") else result

        return tool(function, **kind.get_info()["function"], **options)

    def is_as_after(self, calls):
        """Whether the database is as these calls alone would have left it."""
        data = pickle.loads(self._fresh)
        for name, args in calls:
            invoke(self.kinds[name], data, json.loads(json.dumps(args)))
        return data == self.data
