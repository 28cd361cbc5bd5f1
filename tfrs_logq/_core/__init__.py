"""Pure functions of arrays. No shape depends on a value, so a dropped score is masked, not removed.

The core imports no framework and owns no variables. It does not check its input, and it runs the
same code eagerly and compiled.
"""
