"""What each framework provides, and the default wherever there is one.

A name that has only a type has no default.
TensorFlow loads these files under Keras 2 as well, so only `private.py` may import Keras 3.
"""
