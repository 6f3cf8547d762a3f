"""What a submitter is told of the limit that has refused its run."""

import math
import time

from callsheet.base.errors import Overloaded
from callsheet.base.moments import DAY
from callsheet.store.redis.memory import FULL

LIMITS = {
    "service": "The service has as many unfinished runs as it takes.",
    "tenant": "The tenant has as many unfinished runs as it may.",
    "rate": "The tenant has submitted as many runs in this second as it may.",
    "max_waiting": "The tenant has as many waiting runs as it may. Settle or cancel some.",
    "tokens_per_day": "The tenant has used its tokens for today. It gets more at 00:00 UTC.",
    "memory": FULL,
}


def refusal(limit: str) -> Overloaded:
    seconds = math.ceil(DAY - time.time() % DAY) if limit == "tokens_per_day" else 1
    return Overloaded(LIMITS[limit], retry_after=seconds, limit=limit)
