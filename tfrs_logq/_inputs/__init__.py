"""Turns a call's arguments into a checked `Batch` for the core.

Ids go through three steps, each of which can be called alone: `CheckedItems`, `draw` and `embed`.
Embeddings need only `check_embeddings`. `correct` then adds q, and `run` calls the core.
"""
