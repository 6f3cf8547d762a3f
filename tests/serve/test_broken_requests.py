"""Requests that are cut short, or that the gateway cannot carry out."""

import socket

import pytest
from yarl import URL

from callsheet.base.errors import Conflict, Overloaded
from callsheet.service.local import LocalBackend
from tests.serve.test_gateway import ECHO, http


@pytest.mark.parametrize("framing", ["Content-Length: 17", "Transfer-Encoding: chunked"])
def test_a_body_that_never_came_is_not_taken_for_an_empty_one(serve, monkeypatch, framing):
    """Without its body, a rollback would go to another version than the one that was named."""
    asked = []

    async def roll_back(_, wanted):
        asked.append(wanted.version)
        raise Conflict("Not now.")

    monkeypatch.setattr(LocalBackend, "start_rollback", roll_back)
    service = serve(ECHO)
    with socket.create_connection(("127.0.0.1", URL(service.url).port), 30) as cut:
        head = f"POST /v1/rollback HTTP/1.1\r\nAuthorization: Bearer {service.admin}\r\n{framing}"
        cut.sendall(f"{head}\r\nHost: here\r\n\r\n".encode())
        cut.shutdown(socket.SHUT_WR)
        assert cut.recv(1) == b""
    http(service, "POST", "/v1/rollback", json={"version": "v3"})
    http(service, "POST", "/v1/rollback")
    assert asked == ["v3", None]


def test_a_fault_has_the_shape_of_any_error_and_its_cause_is_only_logged(serve, monkeypatch):
    async def versions(_):
        raise RuntimeError("redis://secret@inside")

    monkeypatch.setattr(LocalBackend, "versions", versions)
    told = http(serve(ECHO), "GET", "/v1/versions")
    assert (told.status_code, told.json()["error"]["code"]) == (500, "internal_error")
    assert "secret" not in told.text


def test_a_full_redis_takes_no_new_conversation(serve, monkeypatch):
    async def full():
        raise Overloaded("Redis is full.")

    service = serve(ECHO)
    monkeypatch.setattr(service.store.memory, "require_room", full)
    assert http(service, "POST", "/v1/conversations").status_code == 429
