"""What an HTTP tool puts on the wire, against a server that misbehaves."""

import contextlib
import gzip
import logging
import os
import socket
import ssl
import subprocess
import sys
import threading

import pytest

from callsheet.base.values import MAX_VALUE_BYTES
from callsheet.testing import call
from tests.desk import events, last_said
from tests.tools.test_http_tools import endpoint

HANG_UP, STOP = b"", None


def reply(body=b"{}", *headers, status=b"200 OK"):
    lines = [b"HTTP/1.1 " + status, b"Content-Length: %d" % len(body), *headers]
    return b"\r\n".join([*lines, b"", body])


class Server:
    """Gives each request the next reply, and keeps its connection open after a whole one."""

    def __init__(self, replies, tls):
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self.url, self.heard, self.connections = f"http://{self.address}/x", [], 0
        threading.Thread(target=self._accept, args=[list(replies), tls], daemon=True).start()

    def _accept(self, replies, tls):
        with contextlib.suppress(OSError):
            while link := self._listener.accept()[0]:
                self.connections += 1
                threading.Thread(target=self._talk, args=[link, replies, tls], daemon=True).start()

    def _talk(self, link, replies, tls):
        with contextlib.suppress(OSError), tls(link) as link:
            while said := link.recv(99_999):
                self.heard.append(said)
                if (answer := replies.pop(0) if replies[1:] else replies[0]) is STOP:
                    self.close()
                    return
                link.sendall(answer)
                if not answer.endswith(b"{}"):
                    return

    def close(self):
        with contextlib.suppress(OSError), self._listener:
            self._listener.shutdown(socket.SHUT_RDWR)


@pytest.fixture
def listen(monkeypatch):
    monkeypatch.setenv("SHOP", "sécr3t")
    with contextlib.ExitStack() as stack:
        yield lambda *replies, tls=lambda link: link: stack.enter_context(
            contextlib.closing(Server(replies, tls))
        )


def called_twice(start, server, **entry):
    declared = endpoint(server.url, args={"n": "integer"}, **entry)
    return start(declared, call("it", n=1), call("it", n=2), "ok")


@pytest.mark.parametrize("method", ["GET", "PUT", "DELETE"])
@pytest.mark.parametrize("answer", [HANG_UP, b"junk\r\n\r\n", reply()[:-1]])
def test_a_write_with_no_whole_answer_is_sent_once_and_is_in_doubt(listen, start, method, answer):
    server = listen(answer)
    run = start(endpoint(server.url, method=method, effect="write"), call("it")).run()
    assert (run.waiting.kind, len(server.heard)) == ("in_doubt", 1)


def test_each_write_has_a_new_connection(listen, start):
    server = listen(reply())
    run = called_twice(start, server, method="DELETE", effect="write").run()
    assert (len(run.effects), server.connections) == (2, 2)


def test_a_read_on_a_stale_connection_is_sent_again_at_once(listen, start):
    server = listen(reply(), HANG_UP, reply())
    runtime = called_twice(start, server)
    returned = events(runtime, runtime.run(), "tool_returned")
    assert [len(each.retried) for each in returned] == [0, 0]
    assert (len(server.heard), server.connections) == (3, 2)


def test_a_call_that_was_sent_before_its_server_went_away_is_in_doubt(listen, start):
    server = listen(STOP)
    run = start(endpoint(server.url, method="PUT"), call("it"), "ok").run()
    assert (run.waiting.kind, len(server.heard)) == ("in_doubt", 1)


def test_no_cookie_is_kept_and_no_url_is_logged(listen, start, caplog):
    caplog.set_level(logging.DEBUG)
    server = listen(reply(b"{}", b"Set-Cookie: user=first"))
    called_twice(start, server).run()
    assert [b"cookie" in each.lower() for each in server.heard] == [False, False]
    assert "X-Token: sécr3t".encode() in server.heard[0]
    assert server.address not in caplog.text


@pytest.mark.parametrize(
    ("body", "coding", "told"),
    [
        (gzip.compress(b"fine", mtime=0), b"gzip", "fine"),
        (b"0" * (MAX_VALUE_BYTES + 1), b"identity", "invalid_result"),
        (gzip.compress(b"0" * (MAX_VALUE_BYTES + 1), mtime=0), b"gzip", "invalid_result"),
        (gzip.compress(gzip.compress(b"fine")), b"gzip, gzip", "unavailable"),
    ],
    ids=["small", "large", "large once inflated", "nested"],
)
def test_a_body_is_bounded_after_it_is_inflated(listen, start, body, coding, told):
    server = listen(reply(body, b"Content-Encoding: " + coding, b"Connection: close"))
    runtime = start(endpoint(server.url), call("it"), "ok")
    runtime.run()
    assert told in runtime.model.requests[1]["messages"][-1]["content"]


def test_a_url_that_is_too_long_is_not_sent(listen, start):
    server = listen(reply())
    runtime = start(endpoint(server.url, args={"q": "string"}), call("it", q="é" * 12_000), "ok")
    runtime.run()
    code = last_said(runtime.model.requests[1])["error"]["code"]
    assert (code, server.heard) == ("invalid_arguments", [])


def test_a_proxy_gets_the_request_and_one_that_refuses_a_tunnel_leaves_no_doubt(
    listen, start, monkeypatch
):
    proxy = listen(reply(), reply(b"", status=b"403 Forbidden"))
    monkeypatch.setenv("no_proxy", "")
    for scheme in ("http", "https"):
        monkeypatch.setenv(f"{scheme}_proxy", f"http://me:hidden@{proxy.address}")
    assert start(endpoint("http://127.0.0.2:1/x", method="POST"), call("it"), "ok").run().effects
    assert proxy.heard[0].startswith(b"POST http://127.0.0.2:1/x ")
    assert b"Proxy-Authorization: Basic bWU6aGlkZGVu" in proxy.heard[0]

    runtime = start(endpoint("https://127.0.0.2:1/x", method="POST"), call("it"), "ok")
    (failed,) = events(runtime, run := runtime.run(), "tool_failed")
    assert (failed.problem.code, run.waiting) == ("unavailable", None)
    assert proxy.heard[1].startswith(b"CONNECT ")
    assert b"X-Token" not in proxy.heard[1]
    assert "hidden" not in str(runtime.trace(run.id))


def test_a_certificate_must_be_one_that_the_system_trusts(listen, start, tmp_path):
    pem = tmp_path / "server.pem"
    make = (
        "openssl req -x509 -newkey ed25519 -nodes -subj /CN=x -addext subjectAltName=IP:127.0.0.1"
    )
    subprocess.run([*make.split(), "-keyout", pem, "-out", pem], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pem)
    server = listen(reply(), tls=lambda link: context.wrap_socket(link, server_side=True))
    url = f"https://{server.address}/x"
    run = start(endpoint(url, method="POST"), call("it"), "ok").run()
    assert (server.heard, run.waiting, run.effects) == ([], None, [])

    fetch = f"from callsheet.project.download import download; download({url!r}, {{}}, 9)"
    trusting = os.environ | {"SSL_CERT_FILE": str(pem)}
    subprocess.run([sys.executable, "-c", fetch], env=trusting, check=True)
    assert len(server.heard) == 1
