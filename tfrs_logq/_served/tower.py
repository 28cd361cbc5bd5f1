"""Runs the query tower in ONNX Runtime."""

import numpy as np
from numpy.typing import NDArray

from tfrs_logq._optional import require


def input_names(num_inputs: int, num_tables: int) -> list[str]:
    return [f"input_{i}" for i in range(num_inputs)] + [f"table_{i}" for i in range(num_tables)]


class Tower:
    """The embedding tables are inputs of the graph.

    So they can be mapped from files that workers share, and can outgrow the 2 GB of an ONNX file.
    """

    def __init__(self, graph: bytes, num_inputs: int, tables: list[NDArray]) -> None:
        runtime = require("onnxruntime")
        options = runtime.SessionOptions()
        # A request is too small to share out, and a pool of threads would not survive a fork.
        options.intra_op_num_threads = 1
        options.log_severity_level = 4  # Errors are raised.
        self._session = runtime.InferenceSession(graph, options, ["CPUExecutionProvider"])
        self._outputs = [self._session.get_outputs()[0].name]
        # A converter drops the inputs that the tower does not read.
        shapes = {one.name: one.shape for one in self._session.get_inputs()}
        names = input_names(num_inputs, len(tables))
        self._inputs = [(name, i) for i, name in enumerate(names[:num_inputs]) if name in shapes]
        named = zip(names[num_inputs:], tables, strict=True)
        self._tables = {name: table for name, table in named if name in shapes}
        self._takes_batches = not any(shapes[name][0] == 1 for name, _ in self._inputs)

    def __call__(self, queries: list[list[NDArray]]) -> NDArray:
        """[B, D], for B queries that each hold every input as a batch of one."""
        if len(queries) == 1:
            return self._run(queries[0])
        if self._takes_batches:
            return self._run([np.concatenate(parts) for parts in zip(*queries, strict=True)])
        return np.concatenate([self._run(arrays) for arrays in queries])

    def _run(self, arrays: list[NDArray]) -> NDArray:
        feed = self._tables.copy()
        for name, number in self._inputs:
            feed[name] = arrays[number]
        return self._session.run(self._outputs, feed)[0]
