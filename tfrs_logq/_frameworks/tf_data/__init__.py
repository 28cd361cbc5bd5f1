"""Work on a `tf.data.Dataset`, which Keras takes on every back end. It needs TensorFlow."""
