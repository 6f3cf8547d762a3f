"""The real actors and Lua scripts, under seeded faults and virtual time.

Run many schedules with `python -m tests.simulation COUNT [FIRST_SEED]`.
"""
