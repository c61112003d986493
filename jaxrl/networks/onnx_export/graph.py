"""An ONNX graph under construction, whose tensors may have one symbolic batch dimension."""

import itertools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from onnx import NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

Tensor = str | np.ndarray  # The name of a node's output, or a constant.
Shape = Sequence[Any]  # Integers, and multiples of the batch size.


class UnsupportedError(NotImplementedError):
    """The message names an operation that has no conversion."""


class Graph:
    """`batch` is the symbolic size of the first axis of the input named `batched_input`."""

    def __init__(self, batch: Any, batched_input: str) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []
        self._batch, self._batched_input = batch, batched_input
        self._names = (f"tensor_{index}" for index in itertools.count())

    def add_node(self, operator: str, *inputs: Tensor, output: str = "", **attributes: Any) -> str:
        """Returns the name of the node's one output."""
        names = [x if isinstance(x, str) else self._add_constant(x) for x in inputs]
        output = output or next(self._names)
        self.nodes.append(helper.make_node(operator, names, [output], **attributes))
        return output

    def add_shape(self, shape: Shape) -> Tensor:
        """`shape` as an int64 vector, computed from the input's if it is symbolic."""
        if not any(map(jax.export.is_symbolic_dim, shape)):
            return to_int64(shape)
        slopes = [x // self._batch if jax.export.is_symbolic_dim(x) else 0 for x in shape]
        offsets = [x - slope * self._batch for x, slope in zip(shape, slopes, strict=True)]
        if any(map(jax.export.is_symbolic_dim, slopes + offsets)):
            raise UnsupportedError(f"the shape {tuple(shape)}")
        batch_size = self.add_node("Shape", self._batched_input, end=1)
        scaled = self.add_node("Mul", batch_size, to_int64(slopes))
        return self.add_node("Add", scaled, to_int64(offsets))

    def reshape(self, x: Tensor, shape: Shape) -> str:
        return self.add_node("Reshape", x, self.add_shape(shape), allowzero=1)

    def cast(self, x: Tensor, dtype: Any) -> str:
        return self.add_node("Cast", x, to=get_element_type(dtype))

    def _add_constant(self, value: np.ndarray) -> str:
        array = np.asarray(value, get_storage_dtype(value.dtype))
        self.constants.append(numpy_helper.from_array(array, next(self._names)))
        return self.constants[-1].name


def to_int64(values: Any) -> np.ndarray:
    return np.array(values, np.int64)


def get_storage_dtype(dtype: Any) -> np.dtype:
    """ONNX Runtime has no bfloat16 arithmetic on a CPU, so such values are kept as float32."""
    return np.dtype(np.float32 if dtype == jnp.bfloat16 else dtype)


def get_element_type(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(get_storage_dtype(dtype))


def describe_tensor(name: str, like: jax.ShapeDtypeStruct) -> ValueInfoProto:
    shape = [str(x) if jax.export.is_symbolic_dim(x) else x for x in like.shape]
    return helper.make_tensor_value_info(name, get_element_type(like.dtype), shape)
