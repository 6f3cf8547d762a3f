"""Settings for a process of Callsheet's own. A user's is left as it is."""

import gc
import sys


def collect_seldom() -> None:
    """Collect garbage less often. By default, a process with many runs keeps scanning them."""
    gc.freeze()
    gc.set_threshold(250_000, 10, 10)
    sys.setswitchinterval(0.0005)  # What the loop waits for a busy thread, at each system call.
