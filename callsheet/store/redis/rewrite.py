"""Redis's own files, which hold what was deleted until they are written afresh."""

import asyncio
import logging
import os
import time
from urllib.parse import urlsplit

from callsheet.base.errors import Conflict, Unavailable
from callsheet.store.redis.connection import Connection

DURABLE = "CALLSHEET_REDIS_DURABLE"
REWRITE_SECONDS = 300
_log = logging.getLogger(__name__)


async def rewrite_files(url: str) -> None:
    """Returns once no log or snapshot, of Redis or a replica, has what was deleted before the call.

    Raises Conflict if that cannot be had, unless Redis is managed and keeps its files to itself.
    """
    primary, deadline = Connection(url, patience=0), time.monotonic() + REWRITE_SECONDS
    servers = [primary]
    try:
        info = await primary.info("replication")
        for number in range(int(info.get("connected_slaves", 0))):
            replica = dict(each.split("=") for each in info[f"slave{number}"].split(","))
            its_url = _with_host(primary.primary.url, replica["ip"], replica["port"])
            servers.append(Connection(its_url, patience=0))
        offset = int(info.get("master_repl_offset", 0))
        for server in servers:
            await _rewrite(server, offset, deadline)
    except Unavailable as error:
        if os.environ.get(DURABLE) != "1":
            _log.error("Redis's files were not rewritten: %s", error)  # It can name hosts.
            raise _unfinished("Redis or a replica has refused or is away: see the log.") from None
    finally:
        await asyncio.gather(*(each.close() for each in servers))


def _with_host(url: str, host: str, port: str) -> str:
    parts = urlsplit(url)
    login, at, _ = parts.netloc.rpartition("@")
    address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    return parts._replace(netloc=f"{login}{at}{address}").geturl()


def _unfinished(why: str) -> Conflict:
    return Conflict(f"The data is deleted, but may still be in Redis's files. Erase again. {why}")


async def _pause(deadline: float) -> None:
    if time.monotonic() > deadline:
        raise _unfinished(f"They were not rewritten in {REWRITE_SECONDS} s.")
    await asyncio.sleep(0.05)


async def _rewrite(server: Connection, offset: int, deadline: float) -> None:
    while int((info := await server.info()).get("master_repl_offset", 0)) < offset:
        await _pause(deadline)
    if info.get("aof_enabled") == "1":
        await _run_job(server, "BGREWRITEAOF", "aof_rewrite", "aof_last_bgrewrite", deadline)
    # A snapshot has been saved or received, or may be left from before the last restart.
    snapshots = info.get("rdb_saves", "0") != "0" or info.get("role") == "slave"
    if snapshots or (await server.command("CONFIG", "GET", "save"))[1]:
        await _run_job(server, "BGSAVE", "rdb_bgsave", "rdb_last_bgsave", deadline)


async def _run_job(server: Connection, command: str, job: str, last: str, deadline: float) -> None:
    """A job that is already under way began with the old data, so only the next one counts."""
    counter = "aof_rewrites" if command == "BGREWRITEAOF" else "rdb_saves"
    before = int((await server.info("persistence"))[counter])
    while True:
        info = await server.info("persistence")
        running = int(info[f"{job}_in_progress"])
        if int(info[counter]) - running > before:
            if info[f"{last}_status"] != "ok":
                raise _unfinished(f"{command} has failed. See Redis's log.")
            return
        if not running:
            try:
                await server.command(command)
            except Unavailable as error:  # Another erasure, or the other job, may have come first.
                if not any(each in str(error) for each in ("in progress", "is active")):
                    raise
        await _pause(deadline)
