"""From a call's arguments to a `Batch` that the core can trust.

Ids go through three steps, each of which can be called alone: `check_items`, `draw` and `embed`.
Embeddings need only `check_embeddings`. `correct` then adds q, and `run` calls the core.
"""
