from callsheet import ToolError, tool

SHELF = {"teapot": 12, "kettle": 0, "mug": 140}


@tool(effect="read", requires=["args.item == input.item"])
def check_stock(item: str) -> dict[str, int]:
    """Count an item on the shelf."""
    if item not in SHELF:
        raise ToolError("unknown_item", f"We do not sell '{item}'.")
    return {"in_stock": SHELF[item]}
