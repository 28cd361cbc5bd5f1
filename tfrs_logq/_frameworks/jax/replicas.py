"""A JAX program sees the whole batch, however many devices hold it. So there is one replica."""

import jax


def count_in_reach() -> int:
    if jax.sharding.get_abstract_mesh().manual_axes:
        raise ValueError(
            "`cross_replica=True` cannot gather candidates under `jax.pmap` or `jax.shard_map`. "
            "Use `keras.distribution.DataParallel` or `jax.jit` on sharded arrays, where every "
            "row meets the whole batch."
        )
    return 1
