"""With `personal_data`, an amount or an id that looks like a phone number stays exact."""

import json

import jsonschema_rs
import pytest

from callsheet import tool
from callsheet.testing import answer, call
from tests.desk import HOSTED, one_task

PRIVATE = {"personal_data": True}
LIKE_A_PHONE, LIKE_A_CARD = 2025550143, 4111111111111111


def reported(start, result, **contract):
    @tool(effect="read")
    def look() -> dict:
        return result

    def report(request):
        content = request["messages"][-1]["content"]
        return answer(**json.loads(content[content.index("{") :]))

    tied = {"output": {key: {} for key in result}, "evidence": {k: f"look.{k}" for k in result}}
    return start(one_task(look, crew=PRIVATE, **tied, **contract), call("look"), report).run()


@pytest.mark.parametrize(
    "result",
    [
        {"amount": LIKE_A_PHONE},
        {"total": f"{LIKE_A_PHONE}.00"},
        {"orderNumber": str(LIKE_A_PHONE)},
        {"gift_card_balance": str(LIKE_A_PHONE)},
        {"population": LIKE_A_PHONE},
        {"lines": [{"invoice": {"number": str(LIKE_A_CARD)}}]},
    ],
)
def test_a_verified_amount_or_id_stays_exact(start, result):
    (task,) = reported(start, result).tasks
    assert (task.output, {key: each.value for key, each in task.evidence.items()}) == (result,) * 2


@pytest.mark.parametrize(
    "result",
    [
        {"phone": LIKE_A_PHONE},
        {"value": str(LIKE_A_PHONE)},
        {"reference": "+1 202 555 0143"},
        {"paid_with": LIKE_A_CARD},
        {"card": {"number": str(LIKE_A_CARD)}},
        {"customer_id": str(LIKE_A_PHONE), "mobile": str(LIKE_A_PHONE)},
    ],
)
def test_a_real_phone_or_card_number_is_masked_even_where_it_is_verified(start, result):
    told = reported(start, result).model_dump_json()
    assert "***" in told
    assert not any(each in told for each in ("2025550143", "555 0143", str(LIKE_A_CARD)))


def test_a_limit_that_looks_like_a_phone_number_leaves_a_valid_schema(start):
    @tool(requires=[f"args.amount <= {LIKE_A_PHONE}"])
    def pay(amount: int) -> None: ...

    runtime = start(one_task(pay, models=HOSTED, crew=PRIVATE), answer(answer="No."))
    runtime.run()
    schema = runtime.model.requests[0]["response_format"]["json_schema"]["schema"]
    calls = [{"tool": "pay", "arguments": {"amount": LIKE_A_PHONE + n}} for n in (0, 1)]
    assert [jsonschema_rs.is_valid(schema, each) for each in calls] == [True, False]


def test_the_runs_output_keeps_an_order_number_and_masks_a_phone_beside_it(start):
    result = {"order_id": str(LIKE_A_PHONE), "phone": "2025550199"}
    run = reported(start, result, template="Order {order_id}: we will call {phone}.")
    assert run.output == "Order 2025550143: we will call ***0199."
