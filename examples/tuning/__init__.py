"""What compare_losses.py needs for --tune, --seeds and --output. See docs/evaluation.md."""

import os

# TFRS needs Keras 2, and TensorFlow reads both of these when it is imported.
os.environ["TF_USE_LEGACY_KERAS"] = "1"
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
