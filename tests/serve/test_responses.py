"""Conversations over /v1/responses, with the official client."""

import httpx
import openai
import pytest
from openai.types.responses import ResponseStreamEvent
from pydantic import TypeAdapter

from callsheet.testing import Reply, call, fail
from tests.bank import look, pay
from tests.desk import one_task
from tests.fronts import ASKED, CONFIRMED, sdk, shop_with
from tests.model_server import eventually
from tests.serve.test_openai_retries import Lossy
from tests.streaming import Paced

PAID = [("ORD-1", 42.5)]
EVENT = TypeAdapter(ResponseStreamEvent)


def say(shop, text, *lines, stream=False, after=None, **options):
    shop.lines[:] = lines
    options |= {"previous_response_id": after.id} if after else {}
    if not stream:
        return shop.sdk.responses.create(model="main", input=text, **options)
    with shop.sdk.responses.stream(model="main", input=text, **options) as events:
        events.until_done()
        return events.get_final_response()


@pytest.mark.parametrize("stream", [False, True])
def test_a_conversation_with_a_confirmation_by_previous_response(serve, bank, stream):
    shop = shop_with(serve, bank, **CONFIRMED)
    first = say(shop, "What did ORD-1 cost?", look(), "It cost 42.50.", stream=stream, user="ann")
    asked = say(shop, "Refund it", pay(), stream=stream, after=first)
    assert (asked.output_text, asked.status, bank.paid) == (ASKED, "completed", [])
    done = say(shop, "Yes", "Refunded. It is R-1001.", stream=stream, after=asked)
    assert (done.output_text, done.user, bank.paid) == ("Refunded. It is R-1001.", "ann", PAID)
    calls = [(each.name, each.status) for each in done.output if each.type == "mcp_call"]
    assert calls[-1:] == [("issue_refund", "completed")] * stream
    assert (say(shop, "Thanks", after=done).output_text, shop.breaks()) == ("Fine.", 0)
    for each in (first, asked, done):
        again = shop.sdk.responses.retrieve(each.id)
        assert (again.output_text, again.usage) == (each.output_text, each.usage)
        events = [EVENT.validate_python(e.to_dict()) for e in replay(shop.sdk, each.id)]
        assert [e.sequence_number for e in events] == list(range(len(events)))
        assert events[-1].response.output_text == each.output_text


def replay(client, name, **options):
    return client.responses.retrieve(name, stream=True, **options)


def test_a_conversation_by_its_id_is_one_users_and_can_be_listed(serve, bank):
    shop = shop_with(serve, bank, **CONFIRMED)
    name, items = shop.sdk.conversations.create().id, sdk(shop.service, shop.service.admin)
    items = items.conversations.items
    assert list(items.list(name)) == []
    say(shop, "Refund ORD-1", look(), pay(), conversation=name, user="ann")
    with pytest.raises(openai.UnprocessableEntityError, match="not this user's"):
        say(shop, "Yes", conversation=name, user="bob")
    say(shop, "Yes", "Paid.", conversation={"id": name})
    listed = [each.content[0].text for each in items.list(name, order="asc", limit=3)]
    assert (listed, bank.paid) == (["Refund ORD-1", ASKED, "Yes", "Paid."], PAID)
    shop.runtime.forget("ann")
    with pytest.raises(openai.NotFoundError):
        items.list(name)


def test_a_client_may_keep_the_history_itself(serve, bank):
    shop, history = shop_with(serve, bank, **CONFIRMED), [{"role": "user", "content": "Refund"}]
    asked = say(shop, history, look(), pay(), user="ann", store=False, stream=True)
    history += [*(each.to_dict() for each in asked.output), {"role": "user", "content": "Yes"}]
    say(shop, history, user="ann", store=False)
    assert bank.paid == PAID


def test_a_second_message_after_one_response_replaces_the_first(serve, bank):
    shop = shop_with(serve, bank, repeatable=True)
    hello = say(shop, "Hi")
    say(shop, "Refund ORD-1", pay(), "Refunded.", after=hello)
    again = say(shop, "Please refund ORD-1", pay(), after=hello)
    assert "already been done" in again.output_text
    assert (say(shop, "Yes", after=hello).output_text, bank.paid) == ("Fine.", PAID)


def test_a_yes_to_an_earlier_question_does_not_answer_the_latest(serve, bank):
    shop = shop_with(serve, bank, **CONFIRMED)
    asked = say(shop, "Refund ORD-1", look(), pay(10))
    say(shop, "No, all of it", pay(), after=asked)
    assert (say(shop, "Yes", after=asked).output_text, bank.paid) == ("Fine.", [])


def test_a_response_is_not_for_other_users_or_keys(serve, bank):
    shop = shop_with(serve, bank, **CONFIRMED)
    asked = say(shop, "Refund ORD-1", look(), pay(), user="ann")
    with pytest.raises(openai.UnprocessableEntityError, match="another user's"):
        say(shop, "Yes", after=asked, user="bob")
    shop.sdk = sdk(shop.service)
    with pytest.raises(openai.NotFoundError):
        say(shop, "Yes", after=asked)
    assert bank.paid == []


def test_retries_and_repeated_keys_find_their_own_response(serve, bank, monkeypatch):
    monkeypatch.setattr("openai._base_client.INITIAL_RETRY_DELAY", 0.01)
    shop = shop_with(serve, bank, **CONFIRMED)
    shop.sdk = sdk(shop.service, http_client=httpx.Client(transport=Lossy()))
    first = say(shop, "Refund ORD-1", look(), pay(10))
    keyed = {"after": first, "extra_headers": {"Idempotency-Key": "k"}}
    asked = say(shop, "No, all of it", pay(), **keyed)
    assert say(shop, "Yes", "Paid.", after=asked).output_text == "Paid."
    again = say(shop, "No, all of it", **keyed)
    assert (again.id, again.output_text, bank.paid) == (asked.id, ASKED, PAID)


def test_a_dropped_stream_is_taken_up_after_its_last_event(serve, bank):
    model = Paced(look(), ["One. ", ..., "Two. ", ..., "Three."])
    client = sdk(serve(one_task(*bank.tools(), description="{text}"), model=model))
    with client.responses.create(model="main", input="Hi", stream=True) as stream:
        name = next(stream).response.id
        last = next(each for each in stream if each.type == "response.output_text.delta")
    sofar = client.responses.retrieve(name)
    assert (sofar.status, sofar.output_text) == ("in_progress", "One.")
    model.seen.release()
    rest = []
    for event in replay(client, name, starting_after=last.sequence_number):
        rest += [event.delta] if event.type == "response.output_text.delta" else []
        model.seen.release()
    assert (rest, event.response.output_text) == ([" Two.", " Three."], "One. Two. Three.")


def test_a_background_response_can_be_polled_or_cancelled(serve):
    lines = call("ask_user", question="Which?"), Reply("Never.", delay=100)
    client = sdk(serve(one_task(description="{text}", crew={"ask_user": True}), *lines))
    create, get = client.responses.create, client.responses.retrieve
    asked = create(model="main", input="Hi", background=True)
    eventually(lambda: get(asked.id).output_text == "Which?")
    slow = create(model="main", input="This", previous_response_id=asked.id, background=True)
    assert (client.responses.cancel(asked.id).status, get(slow.id).status) == (
        "completed",
        "in_progress",
    )
    assert client.responses.cancel(slow.id).status == "cancelled"


def test_a_failed_run_is_no_success(serve):
    client = sdk(serve(one_task(description="{text}"), fail(400)))
    with pytest.raises(openai.UnprocessableEntityError, match="unavailable"):
        client.responses.create(model="main", input="Hi")
    *_, last = client.responses.create(model="main", input="Hi", stream=True)
    assert (last.type, last.response.error.code) == ("response.failed", "model_unavailable")
