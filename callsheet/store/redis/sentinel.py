"""Asking Sentinels which Redis is the primary, and how many replicas could take its place."""

import asyncio
import re
from collections import Counter
from dataclasses import dataclass
from urllib.parse import parse_qsl, quote, unquote, urlencode

from redis import exceptions
from redis.asyncio import Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from callsheet.base.errors import Unavailable

SCHEMES = ("redis+sentinel://", "rediss+sentinel://")
_HOST = r"(?:\[[\da-fA-F:.]+\]|[\w.-]+)(?::\d{1,5})?"
_URL = re.compile(
    rf"(rediss?)\+sentinel://([^/?]*@)?({_HOST}(?:,{_HOST})*)/([^/?]+)(/\d+)?/?(?:\?(.*))?"
)
_PORT = 26379
_ANSWER_SECONDS = 1
_Fields = dict[str, str]


@dataclass(frozen=True)
class Topology:
    """`replicas` could be promoted. It is None unless most Sentinels vouch for the primary."""

    url: str
    epoch: int
    replicas: int | None


class Sentinels:
    def __init__(self, url: str) -> None:
        if not (parts := _URL.fullmatch(url)):
            form = "redis+sentinel://[USER:PASSWORD@]HOST[:PORT],HOST[:PORT]/NAME[/DB]"
            raise Unavailable(f"A Sentinel URL has the form {form}.")
        scheme, login, hosts, name, database, query = parts.groups("")
        options = dict(parse_qsl(query.replace("+", "%2B")))
        user, password = (options.pop(f"sentinel_{x}", "") for x in ("username", "password"))
        self._name, self._before = unquote(name), f"{scheme}://{login}"
        self._after = f"{database}?{urlencode(options)}"
        own = f"{quote(user, safe='')}:{quote(password, safe='')}@" if password else ""
        tls = urlencode({key: value for key, value in options.items() if key.startswith("ssl_")})
        addresses = (x if re.search(r":\d+$", x) else f"{x}:{_PORT}" for x in hosts.split(","))
        self._clients = [
            Redis.from_url(
                f"{scheme}://{own}{address}?{tls}",
                protocol=2,
                decode_responses=True,
                socket_timeout=_ANSWER_SECONDS,
                socket_connect_timeout=_ANSWER_SECONDS,
                retry=Retry(NoBackoff(), 0),
            )
            for address in dict.fromkeys(addresses)
        ]

    async def topology(self) -> Topology:
        """All are asked, since one that is cut off goes on naming the primary that it knew."""
        replies = await asyncio.gather(*map(self._ask, self._clients), return_exceptions=True)
        if not (answers := [each for each in replies if not isinstance(each, BaseException)]):
            causes = " ".join(dict.fromkeys(map(str, replies)))
            raise exceptions.ConnectionError(f"No Sentinel names '{self._name}'. {causes}")
        epoch = max(int(primary["config-epoch"]) for primary, _ in answers)
        answers = [each for each in answers if int(each[0]["config-epoch"]) == epoch]
        # The one that leads a failover has the new epoch, for a moment, with the old address.
        answers.sort(key=lambda each: _has(each[0], "failover_in_progress"))
        host, port = answers[0][0]["ip"], answers[0][0]["port"]
        url = f"{self._before}{f'[{host}]' if ':' in host else host}:{port}{self._after}"
        majority = len(self._clients) // 2 + 1
        healthy = sum(not _has(primary, "s_down") for primary, _ in answers)
        if healthy < majority or _has(answers[-1][0], "failover_in_progress"):
            return Topology(url, epoch, None)
        down = Counter[str]()
        for replica in (each for _, replicas in answers for each in replicas):
            down[replica["name"]] += _has(replica, "s_down") or _has(replica, "disconnected")
        return Topology(url, epoch, sum(votes < majority for votes in down.values()))

    async def _ask(self, client: Redis) -> tuple[_Fields, list[_Fields]]:
        asked = client.pipeline(transaction=False)
        for subject in ("MASTER", "SLAVES"):
            asked.execute_command("SENTINEL", subject, self._name)
        primary, replicas = await asked.execute()
        return _fields(primary), list(map(_fields, replicas))

    async def close(self) -> None:
        await asyncio.gather(*(each.aclose() for each in self._clients), return_exceptions=True)


def _fields(items: list[str]) -> _Fields:
    return dict(zip(items[::2], items[1::2], strict=True))


def _has(server: _Fields, flag: str) -> bool:
    return flag in server["flags"].split(",")
