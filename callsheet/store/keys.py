"""The names of everything in Redis. This is a stored format.

The part in braces is the hash tag. No script touches keys with two different tags.

    callsheet:{P:S}:run:ID          string  keeps format 1's scripts out; in format 1, the state
    callsheet:{P:S}:run:ID:state    hash    a run's format, owner, status, epoch, seal and secrets
    callsheet:{P:S}:run:ID:journal  list    its events, each behind its link of the chain
    callsheet:{P:S}:run:ID:values   hash    its large values and its files, by digest
    callsheet:{P:S}:run:ID:inbox    hash    events that wait for its runner
    callsheet:{P:S}:run:ID:intents  hash    its writes: open, or who started them
    callsheet:{P:S}:Q:active        set     runs that are queued or running
    callsheet:{P:S}:Q:ready:T       zset    a tenant's queued runs, by priority and age
    callsheet:{P:S}:Q:running:T     set     a tenant's running runs
    callsheet:{P:S}:rate:T          string  a tenant's submissions in this second
    callsheet:{P:S}:tokens:T        string  its tokens of today, if it has `tokens_per_day`
    callsheet:{P:S}:Q:turns, :turn  zset    tenants with queued runs, by whose turn it is
    callsheet:{P:S}:Q:leases        zset    runs that a runner holds, by expiry
    callsheet:{P:S}:Q:waiting       zset    runs that wait, by when to wake them
    callsheet:{P:S}:Q:woken         set     queued runs that were waiting
    callsheet:{P:S}:listening:E     zset    the tasks that wait for an event, by time limit
    callsheet:{P:S}:deliveries      list    events that have yet to reach some of their waits
    callsheet:{P:S}:delivery:N      hash    one of those, with the zset :waits
    callsheet:{P:S}:event:N         hash    an event that no wait was open for, for seven days
    callsheet:{P:S}:kept:E          zset    those events, also as :kept-by:T and :kept-for:U
    callsheet:{P:S}:sent:D          list    what became of an event, by its idempotency key
    callsheet:{P:S}:schedules       hash    by crew, the last time that fell due and its run
    callsheet:{P:S}:ended           zset    runs that have ended, by when
    callsheet:{P:S}:outbox          zset    what the webhook has yet to hear of
    callsheet:{P:S}:runs[:T[:X]]    zset    all runs, a tenant's, or a status's, crew's or inbox's
    callsheet:{P:S}:runs:inbox      zset    every tenant's runs that ask a person
    callsheet:{P:S}:owned:U         zset    a user's runs, by age
    callsheet:{P:S}:thread:C        stream  a conversation's thread, for a day or while a run waits
    callsheet:{P:S}:thread:C:runs   zset    its runs, each of which holds its `messages`
    callsheet:{P:S}:thread:C:waiting set    those of them that wait
    callsheet:{P:S}:threads:U       zset    a user's conversations that have runs here
    callsheet:{P:S}:issued:D        string  the last run of a conversation whose id we made
    callsheet:{P:S}:talk:C          list    a conversation's turns of format 1
    callsheet:{P:S}:talks:U         zset    a user's conversations of the last day
    callsheet:{P:S}:Q:line:C        list    a conversation's active runs; only the first is ready
    callsheet:{P:S}:Q:behind:T      set     a tenant's queued runs that are not yet first in line
    callsheet:{P:S}:requests        hash    runs by the digest of their idempotency key
    callsheet:{P:S}:archived        string  a Bloom filter of those whose runs have left Redis
    callsheet:{P:S}:archived:K      string  the same for `once` keys, and for `threads`
    callsheet:{P:S}:left:ID         string  an archived run, for the first minute of its life
    callsheet:{P:S}:index           hash    which SQL index is in use, and how far it has come
    callsheet:{P:S}:index:backlog   zset    runs whose changes it has yet to hear of
    callsheet:{P:S}:index:records   hash    their records for it, or under :archived once they left
    callsheet:{P:S}:index:erasures  hash    users whose rows have yet to go
    callsheet:{P:S}:usage           hash    without an archive, what erased runs had used
    callsheet:{P:S}:metrics         hash    counters and histogram buckets
    callsheet:{P:S}:streaks         hash    by crew, its degraded runs in a row, and its failures
    callsheet:{P:S}:frozen          hash    the frozen crews, each with the reason
    callsheet:{P:S}:alerts          list    the latest alerts
    callsheet:{P:S}:fence           string  a counter, raised to wait for replicas
    callsheet:{P:S}:shift, :roster… string  locks that expire: see maintenance.py
    callsheet:{P:api-keys}          hash    API keys, by hash
    callsheet:{P:replicas}          zset    the most replicas that Redis has had
    callsheet:{P:versions}          hash    what has been deployed, and the rollout under way
    callsheet:{P:release:D}         string  a version's settings and crews, by their keyed hash
    callsheet:{P:in-use}            zset    definitions and knowledge that scripts use, by expiry
    callsheet:{P:bundle:D}          string  a deployed project's files
    callsheet:{P:once:K}            hash    a business key or a lock
    callsheet:{P:paid:K}            hash    by call, a day's payments on one record
    callsheet:{P:payer:K}           string  the last run to pay under a record's lock, for an hour
    callsheet:{P:keyed-tools}       hash    the tools that have `once_per` keys
    callsheet:{P:renames}           set     what tools and their arguments have been called
    callsheet:{P:tool:N}[:…]        hash    a tool's breaker for all, slots and last minute
    callsheet:{P:tool:N}:tenant:T   hash    a tenant's breaker, for an hour after it last failed
    callsheet:{P:tool:N}:open       zset    the tenants whose breakers are open, by name
    callsheet:{P:tripped}           zset    the tools that have a breaker open, by until when
    callsheet:{P:offences:D}        zset    a version's tools that are kept apart, by until when
    callsheet:{P:places:D}          hash    by runner, what it holds of a model's replicas
    callsheet:{P:samples}           hash    the queue and the models' traffic, for six hours
    callsheet:{P:user:U}:cache      hash    a user's recent results, with :ages
    callsheet:{P:user:U}:facts      hash    a user's facts
    callsheet:{P:knowledge:D}       hash    a file's passages and their vectors
    callsheet:{P:crew:D}            string  a crew's definition
    callsheet:{P:attempts:D}[:N]    zset    the recent tries of one request: see attempts.py
    callsheet:{P:crews}             set     the names of the crews that a project has had
    callsheet:{P:key}               string  the chain key's fingerprint

P is the project's name and S a shard. T, U and C are digests of a tenant, of that and a user, and
of those and a conversation. E is one of a tenant and an event's name and key.
Q is a format's queue: `q2` for format 2, and absent for format 1.
A release moves an older run into its own queue before it writes to it, and claims no newer one.
"""

import secrets
from dataclasses import dataclass

from callsheet.base.values import digest
from callsheet.contracts.events import FORMAT

SHARD = "0"


def new_run_id() -> str:
    """Its last character names its shard. New runs all go to one, so far."""
    return secrets.token_hex(10) + SHARD


@dataclass(frozen=True)
class Keys:
    project: str

    def tagged(self, *parts: str) -> str:
        return f"callsheet:{{{':'.join((self.project, *parts))}}}"

    def shard(self, run_id: str = SHARD) -> str:
        return f"{self.tagged(run_id[-1:])}:"

    def queue(self, format: int = FORMAT) -> str:
        return self.shard() + (f"q{format}:" if format > 1 else "")

    def run(self, run_id: str, part: str = "") -> str:
        return f"{self.shard(run_id)}run:{run_id}{part and ':'}{part}"

    def user(self, tenant: str, user: str, part: str) -> str:
        return f"{self.tagged('user', digest(tenant, user))}:{part}"
