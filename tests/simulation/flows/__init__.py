"""Generated flows, for both simulations: their designs, what they act on, and their judge.

Every step is given its `place`, which is spelt as the runtime names its task. So the judge can tell
from a ledger of places what had to be undone.
"""
