"""Settings for a process of Callsheet's own. A user's is left as it is."""

import gc


def collect_seldom() -> None:
    """With Python's defaults, a process that holds many runs spends its time looking at them."""
    gc.freeze()
    gc.set_threshold(50_000, 10, 10)
