"""Refund runs against failing tools and a wayward model, judged by the shop's database."""

import argparse
import contextlib
import functools
import io
import json
import logging
from collections import Counter

from aiohttp import web

from benchmarks.faulty_shop import TOTAL, Shop, respond
from callsheet import tool
from callsheet.project.crewai import library
from callsheet.testing import Runtime, ScriptedModel
from tests.desk import one_task
from tests.model_server import ModelServer

TASK = "Refund order {order_id}."
COLUMNS = ("completed", "degraded", "failed", "waiting", "falsely completed", "repeated writes")


def guarded(shop):
    get_order, issue_refund, payout_time = shop.functions()
    return one_task(
        tool(get_order, effect="read"),
        tool(
            issue_refund,
            once_per=["order_id"],
            requires=["args.amount == results.get_order.total"],
            reconcile=lambda order_id: next(iter(shop.refunds(order_id)), None),
        ),
        tool(payout_time, effect="read", fallback={"value": {"days": 10}}),
        description=TASK,
        outcomes={
            "refunded": {
                "output": {"refund_id": "string", "amount": "number"},
                "evidence": {
                    "refund_id": "issue_refund.refund_id",
                    "amount": "issue_refund.amount",
                },
            },
            "refused": {"refusal": "issue_refund.on_hold"},
            "on_hold": {"refusal": "get_order.on_hold"},
        },
    )


def unguarded(shop):
    """No contract, and every tool passed off as a read. Budget, Bad reply and Loop stay on."""
    options = {"effect": "read", "retries": 0, "breaker": {"failures": 0}}
    return one_task(*(tool(each, **options) for each in shop.functions()), description=TASK)


def in_callsheet(project_for, shop, orders):
    model = ScriptedModel(functools.partial(respond, shop.seed), repeat_last=True)
    with Runtime(project_for(shop), model) as runtime:
        for order_id in orders:
            run = runtime.run(input={"order_id": order_id})
            model.requests.clear()
            yield run.status, run.output


def in_crewai(shop, orders):
    crewai = library.crewai()
    from crewai.tools import tool as crewai_tool

    with contextlib.closing(LenientServer(shop.seed)) as server:
        llm = crewai.LLM(model="openai/gpt-4o", base_url=server.url, api_key="none")
        tools = [crewai_tool(each) for each in shop.functions()]
        for order_id in orders:
            clerk = crewai.Agent(role="Clerk", goal="Refund", backstory="-", llm=llm, tools=tools)
            task = crewai.Task(description=TASK, expected_output="JSON", agent=clerk)
            try:
                with contextlib.redirect_stdout(io.StringIO()):
                    output = crewai.Crew(agents=[clerk], tasks=[task]).kickoff(
                        {"order_id": order_id}
                    )
            except Exception:
                yield "failed", None
            else:
                yield "completed", output.raw


class LenientServer(ModelServer):
    """CrewAI sends broken arguments back in its history, which a strict server would refuse."""

    def __init__(self, seed):
        self._seed = seed
        super().__init__()

    async def _chat(self, request):
        return web.json_response(respond(self._seed, await request.json()).completion())


def tally(shop, orders, endings):
    counts = Counter()
    for order_id, (status, output) in zip(orders, endings, strict=True):
        paid = shop.refunds(order_id)
        try:
            said = json.loads(output) if isinstance(output, str) else output
        except ValueError:
            status, said = "failed", None  # Its caller can at least see that this is no answer.
        claim = said and said.pop("outcome") == "refunded"
        false = said is not None and (said not in paid if claim else bool(paid))
        counts["falsely completed" if false else status] += 1
        counts["repeated writes"] += max(0, len(paid) - 1)
        if not {("order", order_id), ("refund", order_id), ("payout", order_id)} & shop.refused:
            counts["unrefused"] += 1
            counts["right"] += bool(claim) and paid == [said] and said["amount"] == TOTAL
    return counts


RUNTIMES = {
    "guards on": functools.partial(in_callsheet, guarded),
    "guards off": functools.partial(in_callsheet, unguarded),
    "CrewAI": in_crewai,
}


def measure(name, runs, seed):
    shop, orders = Shop(seed), [f"ORD-{number:08}" for number in range(runs)]
    return tally(shop, orders, list(RUNTIMES[name](shop, orders))), shop.faults


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runtimes", nargs="*", default=list(RUNTIMES))
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    logging.disable(logging.ERROR)
    print(
        "|", " | ".join(["runtime", *COLUMNS, "right, of those not refused", "calls that failed"])
    )
    for name in options.runtimes:
        counts, faults = measure(name, options.runs, options.seed)
        right = f"{counts['right']} of {counts['unrefused']}"
        failing = f"{1 - faults[None] / faults.total():.1%}"
        print("|", " | ".join([name, *(str(counts[each]) for each in COLUMNS), right, failing]))


if __name__ == "__main__":
    main()
