"""The loss and its gradients, one tile of scores at a time. `docs/kernel.md` explains it."""
