"""Has mypy check each framework's files against their `Protocol`. Nothing imports this."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tfrs_logq._frameworks.jax import arrays as jax_arrays
    from tfrs_logq._frameworks.jax import context as jax_context
    from tfrs_logq._frameworks.jax import ids as jax_ids
    from tfrs_logq._frameworks.jax import launch as jax_launch
    from tfrs_logq._frameworks.jax import onnx as jax_onnx
    from tfrs_logq._frameworks.jax import queries as jax_queries
    from tfrs_logq._frameworks.jax import replicas as jax_replicas
    from tfrs_logq._frameworks.jax import tables as jax_tables
    from tfrs_logq._frameworks.jax import training as jax_training
    from tfrs_logq._frameworks.jax import variables as jax_variables
    from tfrs_logq._frameworks.protocol.arrays import Arrays
    from tfrs_logq._frameworks.protocol.context import Context
    from tfrs_logq._frameworks.protocol.ids import Ids
    from tfrs_logq._frameworks.protocol.launch import Launch
    from tfrs_logq._frameworks.protocol.onnx import Onnx
    from tfrs_logq._frameworks.protocol.queries import Queries
    from tfrs_logq._frameworks.protocol.replicas import Replicas
    from tfrs_logq._frameworks.protocol.tables import Tables
    from tfrs_logq._frameworks.protocol.training import Training
    from tfrs_logq._frameworks.protocol.variables import Variables
    from tfrs_logq._frameworks.tensorflow import arrays as tensorflow_arrays
    from tfrs_logq._frameworks.tensorflow import context as tensorflow_context
    from tfrs_logq._frameworks.tensorflow import ids as tensorflow_ids
    from tfrs_logq._frameworks.tensorflow import launch as tensorflow_launch
    from tfrs_logq._frameworks.tensorflow import onnx as tensorflow_onnx
    from tfrs_logq._frameworks.tensorflow import queries as tensorflow_queries
    from tfrs_logq._frameworks.tensorflow import replicas as tensorflow_replicas
    from tfrs_logq._frameworks.tensorflow import tables as tensorflow_tables
    from tfrs_logq._frameworks.tensorflow import training as tensorflow_training
    from tfrs_logq._frameworks.tensorflow import variables as tensorflow_variables
    from tfrs_logq._frameworks.torch import arrays as torch_arrays
    from tfrs_logq._frameworks.torch import context as torch_context
    from tfrs_logq._frameworks.torch import ids as torch_ids
    from tfrs_logq._frameworks.torch import launch as torch_launch
    from tfrs_logq._frameworks.torch import onnx as torch_onnx
    from tfrs_logq._frameworks.torch import queries as torch_queries
    from tfrs_logq._frameworks.torch import replicas as torch_replicas
    from tfrs_logq._frameworks.torch import tables as torch_tables
    from tfrs_logq._frameworks.torch import training as torch_training
    from tfrs_logq._frameworks.torch import variables as torch_variables

    arrays: list[Arrays] = [jax_arrays, tensorflow_arrays, torch_arrays]
    context: list[Context] = [jax_context, tensorflow_context, torch_context]
    ids: list[Ids] = [jax_ids, tensorflow_ids, torch_ids]
    launch: list[Launch] = [jax_launch, tensorflow_launch, torch_launch]
    queries: list[Queries] = [jax_queries, tensorflow_queries, torch_queries]
    replicas: list[Replicas] = [jax_replicas, tensorflow_replicas, torch_replicas]
    tables: list[Tables] = [jax_tables, tensorflow_tables, torch_tables]
    variables: list[Variables] = [jax_variables, tensorflow_variables, torch_variables]
    onnx: list[Onnx] = [jax_onnx, tensorflow_onnx, torch_onnx]
    training: list[Training] = [jax_training, tensorflow_training, torch_training]
