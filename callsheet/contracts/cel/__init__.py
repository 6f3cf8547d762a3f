"""CEL over exact values.

The CEL library has only floats and 64-bit integers, and stops any rule at 10,000 iterations. So
it parses a rule and supplies the functions on text and time, and the rest is evaluated here.
"""
