import pytest
import tensorflow as tf


@pytest.fixture(scope="package")
def strategy():
    return tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
