"""From a Python function to JSON Schemas, and from JSON arguments back to Python."""

import inspect
import operator
import typing
from functools import reduce
from typing import Annotated, Any

import docstring_parser
from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, TypeAdapter, create_model
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core.core_schema import DecimalSchema

from callsheet.base.references import naming_cycles
from callsheet.base.schemas import as_parameters, self_contained
from callsheet.base.values import Json, JsonObject, dumps
from callsheet.contracts.tools import Partial, ToolContext, ToolFunction, tool_name, tool_options


class _ResultSchema(GenerateJsonSchema):
    def decimal_schema(self, schema: DecimalSchema) -> JsonObject:
        """Pydantic's own refuses 2E+2, which is `Decimal(100) / Decimal("0.5")`, and `sum([])`."""
        return {"type": ["string", "number"]}


class Signature:
    """Raises ValueError, with cause and hint, for a function that no model could call.

    With `untyped`, an argument that has no type takes anything.
    """

    def __init__(self, function: ToolFunction, untyped: bool = False) -> None:
        self.function = function
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise ValueError("A generator cannot be a tool. Return the result instead.")
        try:
            self._hints = typing.get_type_hints(function, include_extras=True)
        except NameError as error:
            raise ValueError(f"In an annotation, {error}. Import it at module level.") from None
        self._doc = docstring_parser.parse(inspect.getdoc(function) or "")
        self._context: str | None = None
        given = (tool_options(function) or {}).get("parameters")
        fields: dict[str, Any] = {}
        for name, parameter in inspect.signature(function).parameters.items():
            hint = self._hints.get(name)
            if hint is None and untyped and given is None:
                hint = ToolContext if name == "ctx" else Any
            if hint is ToolContext or ToolContext in typing.get_args(hint):
                self._context = name
            elif given is None:
                # An alias lets arguments have names that pydantic keeps for itself.
                fields[f"field_{len(fields)}"] = self._field(parameter, hint)
        self._model: type[BaseModel] | None = None
        if given is not None:
            self._parameters = self._adopted(given)
            return
        try:
            self._model = create_model("Arguments", __config__=ConfigDict(extra="forbid"), **fields)
            schema = self._model.model_json_schema()
            self._parameters = self_contained(schema, naming_cycles(schema))
        except PydanticUserError:
            raise ValueError(
                "An argument's type has no JSON form. Use plain types or a pydantic model."
            ) from None

    def _adopted(self, schema: Json) -> JsonObject:
        try:
            parameters = as_parameters(dict(schema))
            named = dict.fromkeys([*parameters["properties"], *filter(None, [self._context])])
            inspect.signature(self.function).bind(**named)
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"'parameters' cannot be used ({error}). Give the JSON Schema of its arguments."
            ) from None
        return parameters

    def _field(self, parameter: inspect.Parameter, hint: Any) -> tuple[Any, Any]:
        name = parameter.name
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise ValueError(f"'{name}' cannot be passed by name. List each argument plainly.")
        if hint is None:
            example = "ToolContext" if name == "ctx" else "str"
            raise ValueError(f"'{name}' has no type. Annotate it, as in `{name}: {example}`.")
        told = [each.description for each in self._doc.params if each.arg_name == name]
        field = Field(alias=name, description=told[0]) if told else Field(alias=name)
        default = ... if parameter.default is parameter.empty else parameter.default
        return Annotated[hint, field], default

    def describe(self) -> JsonObject:
        """The fields of this function's `ToolSpec`, not yet validated."""
        return {
            "name": tool_name(self.function),
            "description": (self._doc.description or "").strip(),
            **(tool_options(self.function) or {}),
            "parameters": {"required": []} | self._parameters,
            "returns": self._returns(),
            "reconcile": self.reconciler() is not None,
        }

    def reconciler(self) -> ToolFunction | None:
        """The function that finds out whether a write happened. It takes the tool's arguments."""
        function: ToolFunction | None = (tool_options(self.function) or {}).get("reconcile")
        if function is None:
            return None
        own = inspect.signature(self.function).parameters
        try:
            inspect.signature(function).bind(**self.wanted_by(function, dict(own), None))
        except TypeError as error:
            raise ValueError(
                f"'reconcile' cannot be called ({error}). Give a function whose arguments are "
                f"among: {', '.join(dict.fromkeys([*own, 'ctx']))}."
            ) from None
        return function

    @staticmethod
    def wanted_by(
        function: ToolFunction, arguments: dict[str, Any], context: ToolContext | None
    ) -> dict[str, Any]:
        offered, wanted = {"ctx": context} | arguments, inspect.signature(function).parameters
        if any(each.kind is each.VAR_KEYWORD for each in wanted.values()):
            return offered
        return {name: value for name, value in offered.items() if name in wanted}

    def _returns(self) -> JsonObject:
        try:
            hint = self._hints.get("return", Any)
            if Partial in (options := typing.get_args(hint)):
                hint = reduce(operator.or_, [each for each in options if each is not Partial])
            adapter = TypeAdapter[Json](Any if hint is Partial else hint)
            schema = adapter.json_schema(mode="serialization", schema_generator=_ResultSchema)
            return self_contained(schema)
        except (PydanticUserError, ValueError):
            return {}  # Then any result is accepted.

    def bind(self, args: JsonObject, context: ToolContext) -> dict[str, Any]:
        """Keyword arguments for the function. Raises pydantic's ValidationError."""
        bound = dict(args)
        if self._model:
            parsed = self._model.model_validate_json(dumps(args))
            bound = {str(f.alias): getattr(parsed, k) for k, f in self._model.model_fields.items()}
        return bound | {self._context: context} if self._context else bound
