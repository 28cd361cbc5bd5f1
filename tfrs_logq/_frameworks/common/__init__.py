"""What JAX and PyTorch share: both run under Keras 3, on dense integer ids."""
