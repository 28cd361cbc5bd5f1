"""The private core: plain TensorFlow, with no Keras and no TFRS."""
