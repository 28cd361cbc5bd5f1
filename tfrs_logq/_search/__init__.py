"""The exact search in NumPy, which evaluation, serving and the export share."""
