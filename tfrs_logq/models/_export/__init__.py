"""Writes a recommender as a folder that answers without Keras."""
