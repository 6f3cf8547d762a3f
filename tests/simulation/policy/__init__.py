"""Generated projects, a careless model and an honest one, judged by a ledger outside the runtime.

python -m tests.simulation.policy COUNT [FIRST_SEED] [--crashes] [--show]
"""
