"""What the public classes share to behave alike under Keras 2 and Keras 3."""
