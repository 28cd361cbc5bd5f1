"""Pure functions of arrays whose shapes do not depend on their values. Dropping is masking.

It imports no framework, owns no variables, trusts its input and never asks how it is being run.
"""
