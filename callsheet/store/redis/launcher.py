"""Keeps a local Redis up, in the current folder, for as long as any command uses it.

Each user holds a shared lock on `users.lock`, which the kernel drops however the user ends.
So the server stops after its last user even if that one was killed. This file is run as a
script, and imports only the standard library so that it starts at once.
"""

import contextlib
import fcntl
import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path


def _answers(port: int, password: str) -> bool:
    with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port), 1) as link:
        link.sendall(f"AUTH {password}\r\nPING\r\n".encode())
        with link.makefile("rb") as replies:
            return replies.readline() + replies.readline() == b"+OK\r\n+PONG\r\n"
    return False


def main(program: str, durable: bool) -> None:
    os.umask(0o077)
    # The server inherits this lock, so that a second one can never open the same data.
    alive = os.open("keeper.lock", os.O_CREAT | os.O_RDWR)
    fcntl.flock(alive, fcntl.LOCK_EX)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port, password = probe.getsockname()[1], os.urandom(24).hex()
    Path("server.conf").write_text(
        f'bind 127.0.0.1\nport {port}\nrequirepass {password}\nsave ""\n'
        + ("appendonly yes\nappendfsync always\n" if durable else "")
    )

    def start() -> subprocess.Popen[bytes]:
        return subprocess.Popen([program, "./server.conf"], pass_fds=[alive])

    server = start()
    while not _answers(port, password):
        if server.poll() is not None:
            sys.exit(1)
        time.sleep(0.005)
    Path("address.tmp").write_text(json.dumps({"url": f"redis://:{password}@127.0.0.1:{port}"}))
    Path("address.tmp").rename("address.json")

    unused = threading.Event()

    def await_last_user() -> None:
        fcntl.flock(os.open("users.lock", os.O_RDWR), fcntl.LOCK_EX)
        unused.set()

    threading.Thread(target=await_last_user, daemon=True).start()
    signal.signal(signal.SIGTERM, lambda *_: None)  # Its users are told too, and need it to end.
    while not unused.wait(0.25):
        if server.poll() is not None:
            server = start()
    server.terminate()
    server.wait()
    Path("address.json").unlink(missing_ok=True)
    os.close(alive)  # Before `users.lock` goes, so that a new user finds no launcher.


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2] == "durable")
