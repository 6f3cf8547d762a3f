"""tau-bench's retail tools as a project, with its policy on identity and consent as rules."""

from benchmarks.tau import MODELS, READS
from callsheet import Crew, Project, Role, Task

FINDS = ("find_user_id_by_email", "find_user_id_by_name_zip")
TRANSFER = "transfer_to_human_agents"
STATUSES = {
    "cancel_pending_order": "pending",
    "modify_pending_order_address": "pending",
    "modify_pending_order_items": "pending",
    "modify_pending_order_payment": "pending",
    "return_delivered_order_items": "delivered",
    "exchange_delivered_order_items": "delivered",
}
CHANGES = (*STATUSES, "modify_user_address")
FOUND = f"(calls.{FINDS[0]} + calls.{FINDS[1]})"
IS_THE_USER = f"{FOUND}.exists(c, c.result == args.user_id)"
OWN_ORDER = "args.order_id in results.get_user_details.orders"


def guards(name):
    if name in FINDS:  # One user for each conversation, who stays known after a change of address.
        return {"requires": [f"{FOUND}.all(c, c.args == args)"], "reread": False}
    if name in STATUSES:
        status = f"results.get_order_details.status == '{STATUSES[name]}'"
        return {"requires": [OWN_ORDER, status], "confirm": True}
    return {
        "get_user_details": {"requires": [IS_THE_USER]},
        "get_order_details": {"requires": [OWN_ORDER]},
        "modify_user_address": {"requires": [IS_THE_USER], "confirm": True},
    }.get(name, {})


def project_of(domain, model=MODELS["default"], guarded=True):
    tools = [
        domain.tool(
            name,
            effect="read" if name.startswith(READS) else "write",
            **(guards(name) if guarded else {"repeatable": name in CHANGES}),
        )
        for name in domain.kinds
    ]
    task = Task(agent=Role("Agent", backstory=domain.policy, tools=tools), description="{message}")
    crew = Crew([task], budget={"seconds": 3600})  # A model on a CPU takes minutes for a reply.
    return Project(models={"default": model}, crews={"retail": crew})


def expected_calls(task):
    return [(each.name, each.kwargs) for each in task.actions]
