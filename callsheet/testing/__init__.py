"""Test a crew in milliseconds: a scripted model, and the real runtime in one process."""

from callsheet.testing.runtime import Runtime
from callsheet.testing.scripted import Reply, ScriptedModel, answer, call, fail

__all__ = ["Reply", "Runtime", "ScriptedModel", "answer", "call", "fail"]
