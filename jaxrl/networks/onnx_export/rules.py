"""The ONNX operators (opset 18) for each JAX primitive that a policy is likely to use.

A rule takes the graph, the equation and its inputs, and returns the output or a list of them.
"""

import functools
import itertools
import string
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.extend.core import JaxprEqn

from jaxrl.networks.onnx_export.graph import Graph, Shape, Tensor, UnsupportedError, to_int64

Rule = Callable[..., Tensor | list[Tensor]]

_OPERATORS = {
    **{"abs": "Abs", "neg": "Neg", "sign": "Sign", "floor": "Floor", "ceil": "Ceil"},
    **{"exp": "Exp", "log": "Log", "sqrt": "Sqrt", "sin": "Sin", "cos": "Cos", "erf": "Erf"},
    **{"tanh": "Tanh", "logistic": "Sigmoid", "pow": "Pow", "max": "Max", "min": "Min"},
    **{"add": "Add", "add_any": "Add", "sub": "Sub", "mul": "Mul", "div": "Div"},
    **{"eq": "Equal", "lt": "Less", "le": "LessOrEqual", "gt": "Greater", "ge": "GreaterOrEqual"},
    **{"and": "And", "or": "Or", "xor": "Xor", "not": "Not"},
    **{"stop_gradient": "Identity", "copy": "Identity"},
}
_REDUCTIONS = {
    **{"reduce_sum": "ReduceSum", "reduce_prod": "ReduceProd"},
    **{"reduce_max": "ReduceMax", "reduce_min": "ReduceMin"},
    **{"reduce_or": "ReduceMax", "reduce_and": "ReduceMin"},
}
RULES: dict[str, Rule] = {}


def _register(*primitive_names: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(primitive_names, rule))
        return rule

    return register


def _get_input_type(equation: JaxprEqn, index: int = 0) -> Any:
    return equation.invars[index].aval


def _get_output_type(equation: JaxprEqn) -> Any:
    return equation.outvars[0].aval


def _make_scalar(equation: JaxprEqn, value: float) -> np.ndarray:
    return np.array(value, _get_output_type(equation).dtype)


@_register(*_OPERATORS)
def _convert_elementwise(graph: Graph, equation: JaxprEqn, *inputs: Tensor) -> Tensor:
    return graph.add_node(_OPERATORS[equation.primitive.name], *inputs)


@_register("ne", "rsqrt", "square", "log1p", "expm1", "erfc", "is_finite", "integer_pow")
def _convert_composite(graph: Graph, equation: JaxprEqn, x: Tensor, *others: Tensor) -> Tensor:
    node, one = graph.add_node, _make_scalar(equation, 1)
    match equation.primitive.name:
        case "ne":
            return node("Not", node("Equal", x, *others))
        case "rsqrt":
            return node("Reciprocal", node("Sqrt", x))
        case "square":
            return node("Mul", x, x)
        case "log1p":
            return node("Log", node("Add", x, one))
        case "expm1":
            return node("Sub", node("Exp", x), one)
        case "erfc":
            return node("Sub", one, node("Erf", x))
        case "is_finite":
            return node("Less", node("Abs", x), np.array(np.inf, _get_input_type(equation).dtype))
    return node("Pow", x, _make_scalar(equation, equation.params["y"]))


@_register("clamp")
def _convert_clamp(graph: Graph, _: JaxprEqn, low: Tensor, x: Tensor, high: Tensor) -> Tensor:
    return graph.add_node("Min", graph.add_node("Max", x, low), high)


@_register("select_n")
def _convert_select(graph: Graph, equation: JaxprEqn, index: Tensor, *cases: Tensor) -> Tensor:
    if _get_input_type(equation).dtype != bool:
        raise UnsupportedError("select_n with an integer index")
    if _get_output_type(equation).dtype != bool:
        return graph.add_node("Where", index, *reversed(cases))
    integers = [graph.cast(x, np.int32) for x in reversed(cases)]  # Where takes no booleans.
    return graph.cast(graph.add_node("Where", index, *integers), bool)


@_register("convert_element_type")
def _convert_cast(graph: Graph, equation: JaxprEqn, x: Tensor) -> Tensor:
    return graph.cast(x, _get_output_type(equation).dtype)


@_register("optimization_barrier")
def _convert_barrier(graph: Graph, equation: JaxprEqn, *inputs: Tensor) -> list[Tensor]:
    return list(inputs)


@_register("dim_as_value")
def _convert_dimension(graph: Graph, equation: JaxprEqn) -> Tensor:
    size = graph.reshape(graph.add_shape([equation.params["dim"]]), ())
    return graph.cast(size, _get_output_type(equation).dtype)


@_register("reshape", "squeeze")
def _convert_reshape(graph: Graph, equation: JaxprEqn, x: Tensor) -> Tensor:
    if equation.primitive.name == "reshape" and equation.params["dimensions"]:
        x = graph.add_node("Transpose", x, perm=equation.params["dimensions"])
    return graph.reshape(x, _get_output_type(equation).shape)


@_register("transpose")
def _convert_transpose(graph: Graph, equation: JaxprEqn, x: Tensor) -> Tensor:
    return graph.add_node("Transpose", x, perm=list(map(int, equation.params["permutation"])))


@_register("broadcast_in_dim")
def _convert_broadcast(graph: Graph, equation: JaxprEqn, x: Tensor) -> Tensor:
    axes = equation.params["broadcast_dimensions"]
    sizes = dict(zip(axes, _get_input_type(equation).shape, strict=True))
    return _broadcast(graph, x, sizes, _get_output_type(equation).shape)


@_register("iota")
def _convert_iota(graph: Graph, equation: JaxprEqn) -> Tensor:
    axis, output = equation.params["dimension"], _get_output_type(equation)
    if jax.export.is_symbolic_dim(size := output.shape[axis]):
        raise UnsupportedError("iota along the batch axis")
    return _broadcast(graph, np.arange(size, dtype=output.dtype), {axis: size}, output.shape)


def _broadcast(graph: Graph, x: Tensor, sizes: dict[int, Any], shape: Shape) -> Tensor:
    """`sizes` has the axes of the result that `x` has, with their sizes in `x`."""
    aligned = graph.reshape(x, [sizes.get(axis, 1) for axis in range(len(shape))])
    return graph.add_node("Expand", aligned, graph.add_shape(shape))


@_register("concatenate")
def _convert_concatenate(graph: Graph, equation: JaxprEqn, *inputs: Tensor) -> Tensor:
    return graph.add_node("Concat", *inputs, axis=equation.params["dimension"])


@_register("stack")
def _convert_stack(graph: Graph, equation: JaxprEqn, *inputs: Tensor) -> Tensor:
    axis = equation.params["axis"]
    rows = [graph.add_node("Unsqueeze", x, to_int64([axis])) for x in inputs]
    return graph.add_node("Concat", *rows, axis=axis)


@_register("unstack")
def _convert_unstack(graph: Graph, equation: JaxprEqn, x: Tensor) -> list[Tensor]:
    indices, axis = range(len(equation.outvars)), equation.params["axis"]
    return [graph.add_node("Gather", x, to_int64(index), axis=axis) for index in indices]


@_register("slice")
def _convert_slice(graph: Graph, equation: JaxprEqn, x: Tensor) -> Tensor:
    starts, limits = equation.params["start_indices"], equation.params["limit_indices"]
    strides = equation.params["strides"] or [1] * len(starts)
    arguments = starts, limits, range(len(starts)), strides
    return graph.add_node("Slice", x, *map(graph.add_shape, arguments))


@_register("split")
def _convert_split(graph: Graph, equation: JaxprEqn, x: Tensor) -> list[Tensor]:
    edges, axis = itertools.accumulate(equation.params["sizes"], initial=0), equation.params["axis"]
    return [
        graph.add_node("Slice", x, *map(graph.add_shape, ([start], [end], [axis])))
        for start, end in itertools.pairwise(edges)
    ]


@_register("pad")
def _convert_pad(graph: Graph, equation: JaxprEqn, x: Tensor, value: Tensor) -> Tensor:
    before, after, interior = zip(*equation.params["padding_config"], strict=True)
    if any(interior):
        raise UnsupportedError("interior padding")
    return graph.add_node("Pad", x, to_int64(before + after), value)


@_register("gather")
def _convert_gather(graph: Graph, equation: JaxprEqn, x: Tensor, indices: Tensor) -> Tensor:
    """Only `jnp.take` along one axis, as in an embedding or `x[:, indices]`."""
    numbers, shape = equation.params["dimension_numbers"], _get_input_type(equation).shape
    axis, index_shape = numbers.start_index_map[0], _get_input_type(equation, 1).shape[:-1]
    rank = len(_get_output_type(equation).shape)
    offsets = (*range(axis), *range(axis + len(index_shape), rank))
    sizes = (*shape[:axis], 1, *shape[axis + 1 :])
    if (*numbers, equation.params["slice_sizes"]) != (offsets, (axis,), (axis,), (), (), sizes):
        raise UnsupportedError("gather along several axes")
    return graph.add_node("Gather", x, graph.reshape(indices, index_shape), axis=axis)


@_register(*_REDUCTIONS)
def _convert_reduction(graph: Graph, equation: JaxprEqn, x: Tensor) -> Tensor:
    reduce = functools.partial(
        graph.add_node, _REDUCTIONS[equation.primitive.name], keepdims=0, noop_with_empty_axes=1
    )
    axes = to_int64(equation.params["axes"])
    if _get_output_type(equation).dtype == bool:
        return graph.cast(reduce(graph.cast(x, np.int32), axes), bool)
    return reduce(x, axes)


@_register("argmax", "argmin")
def _convert_argmax(graph: Graph, equation: JaxprEqn, x: Tensor) -> Tensor:
    operator = "ArgMax" if equation.primitive.name == "argmax" else "ArgMin"
    index = graph.add_node(operator, x, axis=equation.params["axes"][0], keepdims=0)
    return graph.cast(index, _get_output_type(equation).dtype)


@_register("dot_general")
def _convert_dot(graph: Graph, equation: JaxprEqn, x: Tensor, y: Tensor) -> Tensor:
    contracted, batched = (list(zip(*x, strict=True)) for x in equation.params["dimension_numbers"])
    x_rank, y_rank = (_get_input_type(equation, index).ndim for index in (0, 1))
    if (contracted, batched, y_rank) == ([(x_rank - 1, 0)], [], 2):
        return graph.add_node("MatMul", x, y)  # More runtimes have this than Einsum.
    letters = list(string.ascii_lowercase)
    x_axes, y_axes = letters[:x_rank], letters[x_rank : x_rank + y_rank]
    for x_axis, y_axis in contracted + batched:
        y_axes[y_axis] = x_axes[x_axis]
    free = [name for name in x_axes + y_axes if (name in x_axes) != (name in y_axes)]
    output = [x_axes[axis] for axis, _ in batched] + free
    subscripts = "".join([*x_axes, ",", *y_axes, "->", *output])
    return graph.add_node("Einsum", x, y, equation=subscripts)


@_register("conv_general_dilated")
def _convert_convolution(graph: Graph, equation: JaxprEqn, x: Tensor, weights: Tensor) -> Tensor:
    options = equation.params
    if set(options["lhs_dilation"]) != {1} or options["batch_group_count"] != 1:
        raise UnsupportedError("a transposed convolution")
    input_axes, weight_axes, output_axes = options["dimension_numbers"]  # In ONNX's order.
    before, after = zip(*options["padding"], strict=True)
    y = graph.add_node(
        "Conv",
        graph.add_node("Transpose", x, perm=input_axes),
        graph.add_node("Transpose", weights, perm=weight_axes),
        strides=options["window_strides"],
        pads=list(map(int, before + after)),
        dilations=options["rhs_dilation"],
        group=options["feature_group_count"],
    )
    return graph.add_node("Transpose", y, perm=np.argsort(output_axes).tolist())


@_register("reduce_window_max", "reduce_window_sum")
def _convert_pooling(graph: Graph, equation: JaxprEqn, x: Tensor) -> Tensor:
    """Only over the middle axes of [batch, *space, channels], as in Flax's pooling."""
    options = equation.params
    first, *window, last = options["window_dimensions"]
    if {first, last, *options["base_dilation"], *options["window_dilation"]} != {1}:
        raise UnsupportedError("dilated pooling, or pooling over channels")
    before, after = zip(*options["padding"][1:-1], strict=True)
    axes = [0, len(window) + 1, *range(1, len(window) + 1)]
    pool = functools.partial(
        graph.add_node,
        kernel_shape=window,
        strides=options["window_strides"][1:-1],
        pads=list(map(int, before + after)),
    )
    x = graph.add_node("Transpose", x, perm=axes)
    if equation.primitive.name == "reduce_window_max":
        y = pool("MaxPool", x)
    else:
        mean = pool("AveragePool", x, count_include_pad=1)
        y = graph.add_node("Mul", mean, _make_scalar(equation, np.prod(window)))
    return graph.add_node("Transpose", y, perm=np.argsort(axes).tolist())
