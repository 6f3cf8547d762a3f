"""The index's tables, and all that is the same in every database. Every method blocks.

One process writes at a time. It reads the `Stamp`, then Redis, and then writes. A row that another
has written since that stamp is left alone, and after a removal every row is, so nothing that was
read earlier ever replaces what was read later, or brings an erased run back.
"""

import secrets
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

import sqlalchemy as sql
from pydantic_core import from_json, to_json

from callsheet.base.moments import DAY
from callsheet.base.values import JsonObject
from callsheet.contracts.access import Grant
from callsheet.contracts.index import IndexRecord
from callsheet.contracts.runs import RunFilter, RunPage, RunSummary
from callsheet.contracts.usage import UsageFilter, UsageReport
from callsheet.store.index import terms
from callsheet.store.index.removed import Removed, mark_of
from callsheet.store.index.terms import Match
from callsheet.store.index.totals import Insert, Totals

Rows: TypeAlias = Sequence[Any]
_BATCH = 500


class Stamp(NamedTuple):
    build: str
    writes: int
    removals: int


@dataclass(frozen=True)
class Search:
    """Runs with keys from `low` to just under `high`, all the `terms` and one of `any_of`.

    They also fit one match in each of the `groups`.
    """

    terms: list[str]
    limit: int
    any_of: Sequence[str] = ()
    groups: Sequence[list[Match]] = ()
    low: int = 0
    high: int = 2**62
    within: tuple[str, str] | None = None  # A column and its value, which the terms imply.


class Database(ABC):
    def __init__(self, engine: sql.Engine, prefix: str, insert: Insert) -> None:
        self.engine, self.tables = engine, sql.MetaData()
        whole = sql.BigInteger().with_variant(sql.Integer(), "sqlite")
        self.runs = sql.Table(
            f"{prefix}_runs",
            self.tables,
            # When it began, in microseconds, or the next that was free.
            sql.Column("key", whole, primary_key=True, autoincrement=False),
            sql.Column("id", sql.Text, unique=True),
            *(sql.Column(name, sql.Text) for name in ("tenant", "crew", "version", "name")),
            sql.Column("ended", sql.Double),
            sql.Column("written", whole),
            *(sql.Column(name, sql.Text) for name in ("summary", "models")),
        )
        self._stamp = sql.Table(
            f"{prefix}_stamp",
            self.tables,
            sql.Column("build", sql.Text, primary_key=True),
            *(sql.Column(name, whole) for name in ("writes", "removals")),
        )
        # The batches of removed runs that the totals include, and the marks of those runs.
        self._batches, self._counted = (
            sql.Table(f"{prefix}_{x}", self.tables, sql.Column("name", sql.Text, primary_key=True))
            for x in ("batches", "counted")
        )
        self.totals = Totals(self.tables, f"{prefix}_usage", insert)

    @property
    @abstractmethod
    def home(self) -> str:
        """The same in all processes that would open this very database."""

    @abstractmethod
    def _writing(self) -> AbstractContextManager[sql.Connection]: ...

    @abstractmethod
    def _create(self, link: sql.Connection) -> None:
        """Empty tables, in place of any that are there."""

    @abstractmethod
    def _insert(self, link: sql.Connection, rows: list[JsonObject]) -> None: ...

    @abstractmethod
    def _matching(self, link: sql.Connection, wanted: Search) -> Rows:
        """The newest first."""

    def _delete(self, link: sql.Connection, keys: list[int]) -> None:
        link.execute(self.runs.delete().where(self.runs.c.key.in_(keys)))

    def scrub(self) -> None:  # noqa: B027
        """Leave nothing of deleted rows in files that are ours."""

    def discard_if_damaged(self) -> None:  # noqa: B027
        """Before a rebuild, where the files are ours."""

    def stamp(self) -> Stamp | None:
        """None before the first build."""
        with self.engine.connect() as link:
            try:
                found = link.execute(self._stamp.select()).first()
            except (sql.exc.OperationalError, sql.exc.ProgrammingError):
                link.rollback()
                if sql.inspect(link).has_table(self._stamp.name):
                    raise
                return None
        return Stamp._make(found) if found else None

    def reset(self) -> Stamp:
        stamp = Stamp(secrets.token_hex(8), 0, 0)
        with self._writing() as link:
            self._create(link)
            link.execute(self._stamp.insert(), stamp._asdict())
        return stamp

    def _advance(self, link: sql.Connection, removes: bool = False) -> Stamp:
        """It also locks other writers out."""
        table = self._stamp
        more = {"writes": table.c.writes + 1, "removals": table.c.removals + int(removes)}
        return Stamp._make(link.execute(table.update().values(more).returning(table)).one())

    def write(self, seen: Stamp, records: Sequence[IndexRecord]) -> tuple[Stamp, set[str]]:
        """Returns the new stamp, and the runs that have to be read again."""
        runs, by_id = self.runs, {each.summary.id: each for each in records}
        with self._writing() as link:
            stamp = self._advance(link)
            if (stamp.build, stamp.removals) != (seen.build, seen.removals):
                return stamp, set(by_id)
            earlier = link.execute(runs.select().where(runs.c.id.in_(by_id))).all()
            stale = {each.id for each in earlier if each.written > seen.writes}
            self._drop(link, [each for each in earlier if each.id not in stale])
            fresh = [each for run_id, each in by_id.items() if run_id not in stale]
            keys = self._keys(link, fresh, {each.id: each.key for each in earlier})
            if fresh:
                self._insert(link, [_row(x, keys[x.summary.id], stamp.writes) for x in fresh])
            used = ((keys[x.summary.id], x.summary.tenant, x.summary.crew, x.models) for x in fresh)
            self.totals.add(link, used)
        return stamp, stale

    def _keys(
        self, link: sql.Connection, records: list[IndexRecord], keys: dict[str, int]
    ) -> dict[str, int]:
        """A run keeps its key, so that no cursor meets it twice."""
        runs, taken = sorted((x.summary.id, x.summary.created) for x in records), {*keys.values()}
        wanted = {run_id: int(at * 1e6) for run_id, at in runs if run_id not in keys}
        column = self.runs.c.key
        while wanted:
            taken.update(link.scalars(sql.select(column).where(column.in_({*wanted.values()}))))
            for run_id, key in list(wanted.items()):
                if key not in taken:
                    taken.add(keys.setdefault(run_id, wanted.pop(run_id)))
                while key in taken and run_id in wanted:
                    key = wanted[run_id] = key + 1
        return keys

    def _drop(self, link: sql.Connection, rows: Rows) -> None:
        if rows:
            self._delete(link, [each.key for each in rows])
            used = ((each.key, each.tenant, each.crew, from_json(each.models)) for each in rows)
            self.totals.add(link, used, -1)

    def ended(self, run_ids: Collection[str]) -> set[str]:
        """Those of them that are here as ended."""
        runs = self.runs.c
        with self.engine.connect() as link:
            found = sql.select(runs.id).where(runs.id.in_(run_ids), runs.ended.is_not(None))
            return set(link.scalars(found))

    def remove(
        self, owners: Iterable[list[str]], ended_before: float, kept: Collection[str]
    ) -> Stamp:
        """The runs that have all of an owner's terms, and those that are old and not `kept`."""
        runs, last = self.runs, -1
        with self._writing() as link:
            stamp = self._advance(link, removes=True)
            for each in owners:
                while rows := self._matching(link, Search(each, _BATCH)):
                    self._drop(link, rows)
            old = runs.select().where(runs.c.key < int(ended_before * 1e6) + 10**9)
            old = old.where(runs.c.ended < ended_before).order_by(runs.c.key).limit(_BATCH)
            while rows := link.execute(old.where(runs.c.key > last)).all():
                self._drop(link, [each for each in rows if each.id not in kept])
                last = rows[-1].key
            self.totals.prune(link)
        return stamp

    def batches(self) -> set[str]:
        with self.engine.connect() as link:
            return set(link.scalars(self._batches.select()))

    def count_removed(self, batch: str, runs: Sequence[Removed]) -> Stamp:
        """A run that still has its row counts by that, and leaves its batch to be read again."""
        with self._writing() as link:
            stamp, all_gone = self._advance(link), True
            for start in range(0, len(runs), _BATCH):
                part = runs[start : start + _BATCH]
                listed = self._marks_of_rows({each.prefix for each in part}, link)
                gone = {each.mark: each for each in part if each.mark not in listed}
                all_gone &= listed.isdisjoint(each.mark for each in part)
                new = (gone[each] for each in _add_new(link, self._counted, set(gone)))
                self.totals.add(
                    link, ((x.day * DAY * 10**6, x.tenant, x.crew, x.models) for x in new)
                )
            if all_gone:
                _add_new(link, self._batches, {batch})
        return stamp

    def _marks_of_rows(self, prefixes: set[str], link: sql.Connection) -> set[str]:
        run_id = self.runs.c.id
        ranges = (run_id.between(each, each + "z") for each in prefixes)
        return set(map(mark_of, link.scalars(sql.select(run_id).where(sql.or_(*ranges)))))

    def page(self, wanted: RunFilter, grant: Grant | None) -> RunPage:
        """`wanted.tenant` is taken as it is, and None is all of them."""
        given = {x: value for x in terms.FACETS if (value := getattr(wanted, x)) is not None}
        narrowing = (x for x in ("version", "crew", "tenant") if given.get(x, "\0").isprintable())
        after = int(wanted.cursor.partition("-")[0]) if wanted.cursor else None
        ends = [after, _key_at(wanted.until)]
        search = Search(
            [terms.facet(*each) for each in given.items()],
            wanted.limit + 1,
            low=_key_at(wanted.since) or 0,
            high=min((each for each in ends if each is not None), default=Search.high),
            within=next(((each, given[each]) for each in narrowing), None),
        )
        with self.engine.connect() as link:
            if (crews := self._crews(link, wanted.tenant, grant)) == []:
                return RunPage(runs=[], next=None)
            search = replace(search, any_of=[terms.facet("crew", each) for each in crews or ()])
            found = {
                row.key: row
                for each in _alternatives(search, wanted.q)
                for row in self._matching(link, each)
                if wanted.tenant in (None, row.tenant)  # A facet is only a hash.
            }
        rows = [found[key] for key in sorted(found, reverse=True)[: wanted.limit]]
        return RunPage(
            runs=[RunSummary.model_validate_json(each.summary) for each in rows],
            next=f"{rows[-1].key}-{rows[-1].id}" if len(found) > wanted.limit else None,
        )

    def usage(self, wanted: UsageFilter, grant: Grant | None) -> UsageReport:
        with self.engine.connect() as link:
            return self.totals.report(link, wanted, self._crews(link, wanted.tenant, grant))

    def _crews(
        self, link: sql.Connection, tenant: str | None, grant: Grant | None
    ) -> list[str] | None:
        if not grant or grant.crews is None:
            return None
        return list(filter(grant.has_crew, self.totals.crews(link, tenant)))


def _add_new(link: sql.Connection, table: sql.Table, names: set[str]) -> set[str]:
    if new := names.difference(link.scalars(table.select().where(table.c.name.in_(names)))):
        link.execute(table.insert(), [{"name": each} for each in new])
    return new


def _key_at(moment: float | None) -> int | None:
    return None if moment is None else int(moment * 1e6)


def _alternatives(search: Search, query: str | None) -> list[Search]:
    """Each word is in the run or is part of its user's name, or the whole query is such a part."""
    if not (query and query.strip()):
        return [search]
    words = {word: own for word in query.split() if (own := terms.in_words(word))}
    groups = [own + (terms.in_name(word) if len(words) > 1 else []) for word, own in words.items()]
    return [replace(search, groups=each) for each in (groups, [terms.in_name(query)]) if any(each)]


def _row(record: IndexRecord, key: int, written: int) -> JsonObject:
    run = record.summary
    return {
        "key": key,
        "id": run.id,
        "tenant": run.tenant,
        "crew": run.crew,
        "version": run.version,
        "name": terms.plain_name(run.user or ""),
        "ended": run.ended,
        "written": written,
        "summary": run.model_dump_json(exclude_defaults=True),
        "models": to_json(record.models).decode(),
        "words": terms.terms_of(record),
    }
