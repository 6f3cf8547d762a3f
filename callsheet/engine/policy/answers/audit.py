"""The verdict on an answer. It is accepted if its schema, evidence and rules all hold."""

from functools import lru_cache

from callsheet.base.errors import Problem
from callsheet.base.schemas import mismatches, object_of
from callsheet.base.templates import render
from callsheet.base.values import Json, JsonObject, dumps, same, shorten
from callsheet.contracts.events import AnswerAccepted, AnswerHeld, AnswerRejected
from callsheet.contracts.messages import Audit
from callsheet.contracts.rules import breach
from callsheet.contracts.runs import Evidence
from callsheet.contracts.subjects import number_in
from callsheet.contracts.tasks import MAIN_OUTCOME, Outcome, TaskContract
from callsheet.engine.policy.answers import evidence
from callsheet.engine.text import free_text
from callsheet.roles.agents import agent_of
from callsheet.roles.definition import Definition

_MAX_DROPPED = 50
_from_text = lru_cache(maxsize=16)(Definition.from_text)


class _Rejected(Exception):
    def __init__(self, code: str, *messages: str, advice: str = "") -> None:
        self.problems = [Problem(code=code, message=each, advice=advice) for each in messages]


def judge(definition: Definition, audit: Audit) -> AnswerAccepted | AnswerHeld | AnswerRejected:
    try:
        return _accept(definition, audit)
    except _Rejected as rejected:
        return AnswerRejected(task=audit.task, problems=rejected.problems)


def judge_by_text(definition: str, audit: bytes) -> AnswerAccepted | AnswerHeld | AnswerRejected:
    """For a process that has no store. Both come as JSON, which is far quicker than pickle."""
    return judge(_from_text(definition), Audit.model_validate_json(audit))


def _accept(definition: Definition, audit: Audit) -> AnswerAccepted | AnswerHeld | AnswerRejected:
    contract, records = agent_of(definition, audit.assignment, None).contract, audit.records
    name, outcome = _named_outcome(contract, audit.answer)
    dropped: list[str] = []
    fields: JsonObject = {}
    if contract.structured:
        fields = _declared(outcome, audit.answer, bool(contract.outcomes), dropped)
    admissible = evidence.Admissible(definition, audit.assignment, audit.task, records)
    proof = _prove(outcome, fields, admissible)
    covered = evidence.own_calls(proof)
    owed = evidence.owed(definition, contract, audit.task, records)
    if left := [c for c in owed if c.id not in covered]:
        raise _Rejected(
            "unaccounted_write",
            f"{left[0].tool} succeeded, with the result {shorten(dumps(left[0].result))}, "
            "and the answer does not report it.",
        )
    fields |= {key: each.value for key, each in proof.items()}
    if outcome.refusal:
        if not (refused := admissible.refusal(outcome)):
            message = f"The outcome '{name}' needs the refusal {outcome.refusal}. None is recorded."
            raise _Rejected("missing_evidence", message)
        proof["outcome"] = refused
    written, fields = fields, {"outcome": name} | fields if contract.outcomes else fields
    output = fields if contract.structured else audit.answer
    scope = fields | (admissible.scope() if contract.reads_calls else {}) | {"output": output}
    missing = admissible.for_another_record
    breaches = (breach(rule, scope, missing=missing) for rule in outcome.validation_rules)
    if broken := list(filter(None, breaches)):
        raise _Rejected("rule_failed", *broken)
    if outcome.template:
        try:
            output = render(outcome.template, records.input | scope)
        except ValueError as error:
            raise _Rejected("invalid_answer", f"In the answer's template, {error}.") from None
    if (found := free_text.examine(definition, audit, name, written)).problems:
        return AnswerRejected(task=audit.task, problems=found.problems)
    verified: JsonObject = {
        "task": audit.task,
        "outcome": name if contract.outcomes else None,
        "output": output,
        "evidence": proof,
        "dropped": [shorten(each, 80) for each in dropped[:_MAX_DROPPED]],
        "unverified": found.unverified,
        "accounted": found.accounted,
        "admitted": found.admitted,
    }
    if contract.reviewed or found.question:
        return AnswerHeld(doubted=found.doubted, question=found.question, **verified)
    return AnswerAccepted(**verified)


def _named_outcome(contract: TaskContract, answer: Json) -> tuple[str, Outcome]:
    if contract.structured and not isinstance(answer, dict):
        raise _Rejected("invalid_answer", "The answer must be one JSON object.")
    name = answer.get("outcome", MAIN_OUTCOME) if contract.outcomes else MAIN_OUTCOME
    if not isinstance(name, str) or name not in contract.endings:
        raise _Rejected(
            "invalid_answer", f"'outcome' must be one of: {', '.join(contract.endings)}."
        )
    return name, contract.endings[name]


def _declared(outcome: Outcome, answer: JsonObject, named: bool, dropped: list[str]) -> JsonObject:
    """The answer's declared fields, which fit their types. An optional one may be null."""
    given = {
        key: value
        for key, value in answer.items()
        if not (named and key == "outcome")
        and not (value is None and key in outcome.output and key not in outcome.required)
    }
    schema = object_of(outcome.output, outcome.required)
    fields: JsonObject = _trimmed(schema, given, "", dropped)
    if wrong := mismatches(schema, fields):
        raise _Rejected("invalid_answer", *(f"In the answer, {each}." for each in wrong))
    return fields


def _trimmed(schema: Json, value: Json, path: str, dropped: list[str]) -> Json:
    if not isinstance(schema, dict):
        return value
    if isinstance(value, list):
        items = schema.get("items")
        return [_trimmed(items, each, f"{path}{i}.", dropped) for i, each in enumerate(value)]
    fields = schema.get("properties")
    is_open = schema.get("additionalProperties") or "patternProperties" in schema
    if not isinstance(value, dict) or fields is None or is_open:
        return value
    dropped += [path + key for key in value if key not in fields]
    return {k: _trimmed(fields[k], value[k], f"{path}{k}.", dropped) for k in fields if k in value}


def _prove(
    outcome: Outcome, fields: JsonObject, admissible: evidence.Admissible
) -> dict[str, Evidence]:
    """For each tool, the one call whose result holds every tied field as it was answered."""
    proof: dict[str, Evidence] = {}
    for tool in evidence.tied_tools(outcome):
        claimed = [
            n for n, source in outcome.sources.items() if source.tool == tool and n in fields
        ]
        if not claimed:
            continue
        found = [b.fields for b in admissible.bindings(outcome, tool)]
        found = [each for each in found if all(name in each for name in claimed)]
        if not found and (why := admissible.for_another_record(tool)):
            message = f"There is no evidence for {', '.join(claimed)}: {why}."
            raise _Rejected("missing_evidence", message)
        if not found:
            raise _Rejected(
                "missing_evidence",
                f"There is no evidence for {', '.join(claimed)}: "
                f"no successful call of {tool} for this task returned "
                f"{'them' if claimed[1:] else 'it'}.",
                advice="If things have changed since, call it again.",
            )
        best = max(found, key=lambda b: sum(_agrees(outcome, n, fields, b) for n in claimed))
        if wrong := [name for name in claimed if not _agrees(outcome, name, fields, best)]:
            # The wrong value is not quoted: this message can end up in the run's `reason`.
            raise _Rejected(
                "evidence_mismatch",
                *(
                    f"{name} must be {shorten(dumps(best[name].value))}, as {tool} returned it."
                    for name in wrong
                ),
            )
        for name in claimed:
            proof[name] = best[name].model_copy(update={"value": shaped(outcome, name, best[name])})
    return proof


def shaped(outcome: Outcome, name: str, found: Evidence) -> Json:
    """A recorded value without the parts that the field's type does not declare."""
    return as_declared(outcome.output[name], _trimmed(outcome.output[name], found.value, "", []))


def as_declared(schema: Json, value: Json) -> Json:
    """A `Decimal` is a text in JSON. It fills a field of the type number, if that is exact."""
    if isinstance(value, list) and isinstance(schema, dict):
        return [as_declared(schema.get("items"), each) for each in value]
    numeric = isinstance(schema, dict) and schema.get("type") in ("number", "integer")
    if not (numeric and isinstance(value, str)) or (number := number_in(value)) is None:
        return value
    plain = int(number) if number == number.to_integral_value() else float(number)
    return plain if number_in(plain) == number else value


def _agrees(outcome: Outcome, name: str, fields: JsonObject, found: dict[str, Evidence]) -> bool:
    return same(fields[name], shaped(outcome, name, found[name]))
