"""OpenAI's clients retry by themselves. A retry never makes a second run."""

import threading
import time

import httpx
import openai
import pytest

from callsheet import tool
from callsheet.testing import Reply, call
from tests.desk import one_task
from tests.model_server import eventually


class Lossy(httpx.HTTPTransport):
    """Loses the first answer, once `before` has happened."""

    def __init__(self, before=lambda: None):
        super().__init__()
        self.before = before

    def handle_request(self, request):
        response = super().handle_request(request)
        if request.headers["x-stainless-retry-count"] == "0":
            response.read()
            self.before()
            raise httpx.ReadError("lost")
        return response


@pytest.fixture
def desk(serve, monkeypatch):
    monkeypatch.setattr("openai._base_client.INITIAL_RETRY_DELAY", 0.01)

    def desk(*last, **options):
        paid = []

        @tool
        def pay() -> str:
            paid.append(1)
            return "paid"

        service = serve(
            one_task(pay, description="{text}"), call("pay"), *last or ["Done."], **options
        )
        service.paid = paid
        return service

    return desk


def chat(service, transport=None, key=None, timeout=30, retries=2, **options):
    with openai.OpenAI(
        base_url=f"{service.url}/v1",
        api_key=key or service.admin,
        timeout=timeout,
        max_retries=retries,
        http_client=httpx.Client(transport=transport),
    ) as client:
        messages = [{"role": "user", "content": "Pay"}]
        reply = client.chat.completions.create(model="main", messages=messages, **options)
        return list(reply)[-1].id if options.get("stream") else reply.id


@pytest.mark.parametrize("stream", [False, True])
def test_a_lost_answer_is_sent_again(desk, stream):
    service = desk()
    reply = chat(service, Lossy(), stream=stream)
    (run,) = service.client().runs().runs
    assert (reply, service.paid) == (f"chatcmpl-{run.id}", [1])


def test_other_users_other_keys_and_new_requests_get_runs_of_their_own(desk):
    service = desk()
    callers = [{"user": "ann"}, {"user": "bob"}, {"user": "bob", "key": service.key("other")}]
    replies = [chat(service, Lossy(), **each) for each in callers]
    replies += [chat(service), chat(service)]
    assert (len(set(replies)), len(service.paid)) == (5, 5)


def test_a_retry_that_could_be_of_either_of_two_requests_is_refused(desk):
    service = desk()
    with pytest.raises(openai.ConflictError, match="several") as refused:
        chat(service, Lossy(lambda: chat(service)))
    assert (refused.value.response.headers["x-should-retry"], len(service.paid)) == ("false", 2)


def test_the_run_that_a_timeout_has_cancelled_goes_on_at_the_retry(desk):
    service = desk(Reply(content="Never.", delay=100), "Done.")
    chat(service, timeout=1.5)
    assert ([each.status for each in service.client().runs().runs], service.paid) == (
        ["completed"],
        [1],
    )


def test_a_run_that_a_person_has_cancelled_does_not(desk):
    service = desk(Reply(content="Never.", delay=100), "Done.")
    client = service.client()

    def cancel():
        eventually(lambda: len(service.model.requests) == 2)
        client.cancel(client.runs().runs[0].id)

    threading.Thread(target=cancel).start()
    with pytest.raises(openai.UnprocessableEntityError, match="cancelled by root"):
        chat(service, Lossy())


def test_the_retry_of_a_request_that_was_turned_away_is_not_given_an_earlier_run(desk):
    service = desk(Reply(content="Done.", delay=0.5), limits={"max_runs": 1})
    first = threading.Thread(target=chat, args=[service])
    first.start()
    eventually(lambda: service.paid)
    began = time.monotonic()
    chat(service, retries=5)
    first.join()
    assert (len(service.paid), time.monotonic() - began > 1) == (2, True)
