"""What the model says in each page's example, in order. A page that is not here asks no model."""

from functools import partial

from callsheet.testing import answer, call


def if_told(fact, reply, request):
    return reply if fact in str(request["messages"]) else "I do not know."


REPLIES = {
    "tutorial": [call("reserve", order="17"), call("reserve", order="17")],
    "python": [call("check_stock", item="mug"), answer(in_stock=12)],
    "projects": [call("get_order", order_id="ORD-1"), "Your order is at the depot."],
    "contracts": [call("issue_refund", order_id="ORD-1", amount=42.5)],
    "tools": [call("track_parcel", parcel_id="P-7"), answer(town="Leeds")],
    "crews": [
        "Pour yourself a better morning.",
        "Tea for two, or more.",
        "The best of these slogans is: Pour yourself a better morning.",
        "Pour yourself a better morning.",
    ],
    "conversations": [
        call("get_order", order_id="ORD-1"),
        "It cost $42.50.",
        call("hand_off_conversation", to="billing"),
        call("issue_refund", order_id="ORD-1", amount=42.5),
        "I have refunded $42.50. The reference is R-1001.",
    ],
    "streaming": [call("find_parcel"), "It is at the depot. Is there anything else?"],
    "front-ends": [
        "Yes, we are.",
        partial(if_told, "Yes, we are.", "No, only from Monday to Saturday."),
    ],
    "memory": [
        call("remember", key="city", value="Leeds"),
        partial(if_told, "within 30 days", "Yes, within 30 days."),
        partial(if_told, "Leeds", "You live in Leeds."),
    ],
    "providers": ["Bonjour"],
    "hosted": [answer(team="billing")],
    "deployment": ["Thank you for asking. I will find out for you."],
    "scheduling": ["Sales rose."] * 20,
    "crewai": ["Redis is a database that keeps its data in memory."],
    "crewai-flows": [partial(if_told, "the depot", "Your order ORD-1 is at the depot.")],
}
