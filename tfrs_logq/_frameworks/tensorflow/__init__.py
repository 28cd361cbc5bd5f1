"""What only TensorFlow has: strings, ragged ids, unknown sizes, strategies and graphs."""
