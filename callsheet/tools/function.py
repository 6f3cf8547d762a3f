"""Calling a Python function as a tool."""

import inspect
import traceback
from collections.abc import Awaitable
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from callsheet.base.plain import Converter, Inexact
from callsheet.base.secrecy import mask_secrets
from callsheet.base.values import Json, JsonObject, shorten, storable
from callsheet.contracts.tools import Adapter, Partial, ToolContext, ToolFunction, ToolSpec
from callsheet.roles.signatures import Signature
from callsheet.tools.base import BadArguments, BadResult, Raised, Tool, Work
from callsheet.tools.returns import result_of
from callsheet.tools.threads import Escaped, ToolLoops, in_thread
from callsheet.tools.validated import judged_arguments, refuse_if_tidied


class FunctionTool(Tool):
    def __init__(self, spec: ToolSpec, function: ToolFunction, loops: ToolLoops) -> None:
        self.spec, self._function, self._loops = spec, function, loops
        self._signature = Signature(function, untyped=True)
        self._reconciler = self._signature.reconciler()
        self._judged = judged_arguments(spec)

    def prepare(self, args: JsonObject, context: ToolContext) -> Work:
        try:
            bound = self._signature.bind(args, context)
        except ValidationError as invalid:
            found = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in invalid.errors()[:8])
            raise BadArguments(shorten("; ".join(found), 1000)) from None
        except Exception as error:  # A validator of the user's own can raise anything.
            raise BadArguments(f"checking them raised {type(error).__name__}") from error
        refuse_if_tidied(self._judged, args, bound, partial(self._signature.bind, context=context))
        return self._work(bound)

    def _work(self, arguments: dict[str, Any]) -> Work:
        return partial(_call, self._loops, self._function, arguments, self.spec.effect != "read")

    async def reconcile(self, args: JsonObject, context: ToolContext) -> Json:
        if not (function := self._reconciler):
            return await super().reconcile(args, context)
        arguments = Signature.wanted_by(function, self._signature.bind(args, context), context)
        found = await _call(self._loops, function, arguments, writes=False)
        if isinstance(found, Inexact):  # A NaN does not say that nothing happened.
            found = False if found.result is None else found.result
        if isinstance(found, bool | Partial) or found in ([], {}, ""):
            raise BadResult(f"reconcile returned {found!r}, which is neither a result nor None")
        return found


class AdaptedTool(Tool):
    def __init__(self, spec: ToolSpec, adapter: Adapter, loops: ToolLoops) -> None:
        self.spec, self._adapter, self._loops = spec, adapter, loops

    def prepare(self, args: JsonObject, context: ToolContext) -> Work:
        call = partial(self._adapter.call, args, context)
        return partial(_call, self._loops, call, {}, self.spec.effect != "read")


async def _call(
    loops: ToolLoops, function: ToolFunction, arguments: dict[str, Any], writes: bool
) -> Json:
    """The result is read where it was made, since a database's cursor belongs to its thread."""

    def start() -> Any:
        made = function(**arguments)
        return made if inspect.isawaitable(made) else result_of(made, writes, files=True)

    async def finish(pending: Awaitable[Any]) -> Json:
        return result_of(await pending, writes, files=True)

    if inspect.iscoroutinefunction(function):
        return await loops.run(lambda: finish(function(**arguments)))
    if inspect.isawaitable(result := await in_thread(start)):  # Under a sync decorator.
        return await loops.run(lambda: finish(result))
    return result


def as_json(result: object) -> Json:
    try:
        value = (converter := Converter()).convert(result)
        if not converter.whole:
            raise ValueError("it is too large, or nested too deeply")
        return storable(value)
    except (ValueError, RecursionError) as error:
        raise BadResult(shorten(str(error))) from None


def as_raised(error: Exception) -> Raised:
    if isinstance(error, Raised):
        return error
    passing = {ConnectionError: "unavailable", TimeoutError: "timeout"}.items()
    code = next((code for kind, code in passing if isinstance(error, kind)), "tool_error")
    cause, place = _origin(error)
    message = traceback.TracebackException(type(cause), cause, None)  # Its `__str__` may raise.
    text = f"{type(cause).__name__}: {message}".encode(errors="replace").decode()
    return Raised(code, shorten(mask_secrets(text), 500) + place, type(cause).__name__ + place)


def _origin(error: BaseException) -> tuple[BaseException, str]:
    error = error.__cause__ or error if isinstance(error, Escaped) else error
    frames = traceback.extract_tb(error.__traceback__)
    own = [each for each in frames if "site-packages" not in each.filename] or frames
    return error, f" ({Path(own[-1].filename).name}:{own[-1].lineno})" if own else ""
