"""What `_tensorflow` settles, for JAX and PyTorch."""
