"""Times the loss and its gradients on JAX or PyTorch, beside the dense loss. It needs only Keras:

    KERAS_BACKEND=jax python benchmarks/backends.py            # the CPU cases
    KERAS_BACKEND=torch python benchmarks/backends.py --gpu    # time and peak memory to B = 131,072

Both have the correction and hit removal, at 64 dimensions.
"""

import argparse
import importlib.util
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import keras
import numpy as np
import process_memory
import timing

from tfrs_logq import layers

TEMPERATURE, WIDTH, ZIPF_ITEMS = 0.1, 64, 3000
IS_JAX = keras.backend.backend() == "jax"
# The dense loss is not run beyond this, since its memory grows with the square.
MOST_DENSE_ROWS = 8192

Tensor = Any
Loss = Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]


class Case(NamedTuple):
    rows: int
    zipf: bool = False
    dtype: str = "float32"

    def __str__(self) -> str:
        return f"{self.rows:,}, {'Zipf' if self.zipf else 'distinct'}, {self.dtype}"


def batch(case: Case) -> list[Tensor]:
    """Queries, candidates, ids and q."""
    random = np.random.default_rng(0)
    popularity = 1 / np.arange(1, ZIPF_ITEMS + 1) if case.zipf else random.random(case.rows) + 0.1
    popularity /= popularity.sum()
    ids = random.choice(len(popularity), case.rows, case.zipf, popularity)
    queries, items = (random.standard_normal((n, WIDTH)) for n in (case.rows, len(popularity)))
    vectors = [x / np.linalg.norm(x, axis=1, keepdims=True) for x in (queries, items[ids])]
    arrays, dtypes = [*vectors, ids, popularity[ids]], [case.dtype, case.dtype, "int32", "float32"]
    return list(map(keras.ops.convert_to_tensor, arrays, dtypes))


def ours() -> Loss:
    layer = layers.RetrievalLoss(temperature=TEMPERATURE, remove_accidental_hits=True)
    return lambda queries, items, ids, q: layer(queries, items, None, q, ids)


def dense_jax(queries: Tensor, items: Tensor, ids: Tensor, q: Tensor) -> Tensor:
    import jax
    import jax.numpy as jnp

    scores = jnp.matmul(queries, items.T, preferred_element_type="float32")
    logits = scores / TEMPERATURE - jnp.log(q)
    is_hit = (ids[:, None] == ids) & ~jnp.eye(len(ids), dtype=bool)
    positives = jnp.einsum("bd,bd->b", queries, items, preferred_element_type="float32")
    log_sums = jax.nn.logsumexp(jnp.where(is_hit, -jnp.inf, logits), 1)
    return jnp.sum(log_sums - positives / TEMPERATURE + jnp.log(q))


def dense_torch(queries: Tensor, items: Tensor, ids: Tensor, q: Tensor) -> Tensor:
    import torch

    logits = ((queries / TEMPERATURE) @ items.T).float() - q.log()
    logits = logits.masked_fill((ids[:, None] == ids).fill_diagonal_(False), -math.inf)
    labels = torch.arange(len(ids), device=ids.device)
    return torch.nn.functional.cross_entropy(logits, labels, reduction="sum")


def keras_rs_layers() -> Loss:
    """Its hit removal does the work and removes nothing, so its value differs where ids repeat."""
    import keras_rs

    correct = keras_rs.layers.SamplingProbabilityCorrection()
    remove_hits = keras_rs.layers.RemoveAccidentalHits()
    entropy = keras.losses.CategoricalCrossentropy(from_logits=True, reduction="sum")

    def loss(queries: Tensor, items: Tensor, ids: Tensor, q: Tensor) -> Tensor:
        labels, scores = keras.ops.eye(len(ids)), correct(queries @ items.T / TEMPERATURE, q)
        return entropy(labels, remove_hits(scores, labels, ids))

    return loss


CONTENDERS: dict[str, Callable[[], Loss]] = {
    "ours": ours,
    "dense": lambda: dense_jax if IS_JAX else dense_torch,
    "keras-rs": keras_rs_layers,
}


def step(name: str, inputs: list[Tensor]) -> Callable[[], tuple[float, Tensor]]:
    """Gives the loss and the queries' gradient, once the device has formed both gradients."""
    loss = CONTENDERS[name]()
    if IS_JAX:
        import jax

        compiled = jax.jit(jax.value_and_grad(loss, (0, 1)))

        def on_jax() -> tuple[float, Tensor]:
            value, gradients = jax.block_until_ready(compiled(*inputs))
            return float(value), gradients[0]

        return on_jax

    def on_torch() -> tuple[float, Tensor]:
        queries, items = (x.detach().requires_grad_() for x in inputs[:2])
        value = loss(queries, items, *inputs[2:])
        value.backward()
        return value.item(), queries.grad

    return on_torch


def speed_row(case: Case, rounds: int) -> str:
    names = [
        name for name in CONTENDERS if name != "keras-rs" or importlib.util.find_spec("keras_rs")
    ]
    steps = {name: step(name, batch(case)) for name in names}
    values = {name: run()[0] for name, run in steps.items()}
    assert math.isclose(values["ours"], values["dense"], rel_tol=1e-4), values
    times = timing.race(steps, rounds)
    ratios = [timing.ratio(times[name], times["ours"]) for name in names[1:]]
    return f"| {case} | {' | '.join([*map(timing.milliseconds, times.values()), *ratios])} |"


def peak_row(case: Case, name: str, on_gpu: bool) -> str:
    """Meant for a fresh process, since a device's peak cannot be reset."""
    run, rise = step(name, batch(case)), process_memory.peak_rise()
    try:
        run()
    except RuntimeError as error:
        return f"| {case} | {name} | {type(error).__name__}: {str(error)[:40]} | |"
    milliseconds = timing.milliseconds(timing.race({name: run}, 3)[name])
    return f"| {case} | {name} | {milliseconds} | {_gpu_peak() if on_gpu else rise():,.0f} |"


def _gpu_peak() -> float:
    if IS_JAX:
        return (
            importlib.import_module("jax").devices()[0].memory_stats()["peak_bytes_in_use"] / 2**20
        )
    return importlib.import_module("torch").cuda.max_memory_allocated() / 2**20


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--gpu", action="store_true")
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    if args.gpu:
        sizes, dtypes = [4096 << power for power in range(6)], ("float32", "bfloat16")
        cases = [Case(n, dtype=t) for n in sizes for t in dtypes]
        peaks = [(case, "ours") for case in cases]
        peaks += [(case, "dense") for case in cases if case.rows <= MOST_DENSE_ROWS]
    else:
        peaks = [(Case(16384), "ours"), (Case(MOST_DENSE_ROWS), "dense")]
    print("| batch | loss | ms | peak MiB |")
    for case, name in peaks:
        print(process_memory.in_fresh_process(peak_row, case, name, args.gpu), flush=True)
    # Only now, since JAX keeps most of a GPU's memory once it has used it.
    print("\n| batch | ours, ms | dense | keras-rs | speed-up over dense | over keras-rs |")
    for case in (Case(8192, zipf=True), Case(4096), Case(1024)):
        print(speed_row(case, args.rounds), flush=True)


if __name__ == "__main__":
    main()
