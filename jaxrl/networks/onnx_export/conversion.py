"""Walks a policy's jaxpr, and writes an ONNX model."""

import functools
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from jaxrl.networks import exporting
from jaxrl.settings.errors import UserError, make_missing_extra_error

try:
    import onnx
except ModuleNotFoundError:
    raise make_missing_extra_error("onnx", "An .onnx file") from None

from jaxrl.networks.onnx_export.graph import Graph, Tensor, UnsupportedError, describe_tensor
from jaxrl.networks.onnx_export.rules import RULES

if TYPE_CHECKING:
    from jaxrl.networks.policy import Policy

_OPSET_VERSION, _IR_VERSION = 18, 8  # Those of ONNX 1.13, which older runtimes read too.
_CALL_PRIMITIVES = "jit", "closed_call", "custom_jvp_call", "custom_vjp_call", "remat2"


def convert_policy(policy: "Policy", masks: Collection[str] = ()) -> bytes:
    """The greedy policy as an ONNX file. docs/python_api.md lists its inputs and outputs."""
    act, arguments, mask_types = exporting.build_inference_function(policy, False, masks)
    obs, *carry = arguments
    jaxpr, results = jax.make_jaxpr(act, return_shape=True)(*arguments, **mask_types)
    actions, *next_carry = results if carry else (results,)
    is_single = len(jax.tree.leaves(obs)) == 1
    inputs = {"obs": jax.tree.leaves(obs)[0]} if is_single else _name_leaves("obs", obs)
    inputs |= dict(zip(["h_in"], carry, strict=False))
    inputs |= _name_leaves("mask", mask_types)
    outputs = _name_leaves("actions", actions) | dict(zip(["h_out"], next_carry, strict=False))

    first_name, first_type = next(iter(inputs.items()))
    graph = Graph(first_type.shape[0], first_name)
    try:
        tensors = _convert_jaxpr(graph, jaxpr, list(inputs))
    except UnsupportedError as error:
        raise UserError(
            f"This policy uses {error}, which jaxrl cannot convert to ONNX. "
            "A .jaxexport file holds any policy."
        ) from None
    for name, tensor in zip(outputs, tensors, strict=True):
        graph.add_node("Identity", tensor, output=name)
    return _serialize(graph, inputs, outputs)


def _name_leaves(prefix: str, tree: Any) -> dict[str, jax.ShapeDtypeStruct]:
    """Such as "obs" for an array, and "obs.camera" for an entry of a dictionary."""
    return {
        ".".join([prefix, *(jax.tree_util.keystr((key,), simple=True) for key in path)]): leaf
        for path, leaf in jax.tree.leaves_with_path(tree)
    }


def _convert_jaxpr(graph: Graph, closed: Any, inputs: Sequence[Tensor]) -> list[Tensor]:
    jaxpr, constants = getattr(closed, "jaxpr", closed), getattr(closed, "consts", ())
    tensors: dict[Any, Tensor] = dict(zip(jaxpr.invars, inputs, strict=True))
    tensors.update(zip(jaxpr.constvars, map(np.asarray, constants), strict=True))

    def get_tensor(atom: Any) -> Tensor:
        is_literal = isinstance(atom, core.Literal)
        return np.asarray(atom.val, atom.aval.dtype) if is_literal else tensors[atom]

    for equation in _list_live_equations(jaxpr):
        results = _convert_equation(graph, equation, list(map(get_tensor, equation.invars)))
        tensors.update(zip(equation.outvars, results, strict=True))
    return list(map(get_tensor, jaxpr.outvars))


def _list_live_equations(jaxpr: core.Jaxpr) -> list[core.JaxprEqn]:
    """A greedy action does not need, for example, the standard deviation."""
    live, equations = set(map(id, jaxpr.outvars)), []
    for equation in reversed(jaxpr.eqns):
        if not live.isdisjoint(map(id, equation.outvars)):
            live.update(map(id, equation.invars))
            equations.append(equation)
    return equations[::-1]


def _convert_equation(graph: Graph, equation: core.JaxprEqn, inputs: list[Tensor]) -> list[Tensor]:
    name, options = equation.primitive.name, equation.params
    if name in _CALL_PRIMITIVES:
        return _convert_jaxpr(graph, options.get("jaxpr") or options["call_jaxpr"], inputs)
    if name == "platform_index":  # Only the `cond` below reads it.
        return [""]
    if name == "cond" and options.get("branches_platforms"):  # The default has no custom kernel.
        default = options["branches"][options["branches_platforms"].index(None)]
        return _convert_jaxpr(graph, default, inputs[1:])
    types: list[Any] = [x.aval for x in equation.outvars]
    is_static = not any(jax.export.is_symbolic_dim(size) for x in types for size in x.shape)
    if is_static and name != "dim_as_value" and not any(isinstance(x, str) for x in inputs):
        results = equation.primitive.bind(*map(jnp.asarray, inputs), **options)
        return list(map(np.asarray, jax.tree.leaves(results)))
    if name not in RULES:
        raise UnsupportedError(f"the JAX primitive {name}")
    results = RULES[name](graph, equation, *inputs)
    rounded = functools.partial(_round_bfloat16, graph)
    return list(map(rounded, results if isinstance(results, list) else [results], types))


def _round_bfloat16(graph: Graph, x: Tensor, like: Any) -> Tensor:
    if like.dtype != jnp.bfloat16:
        return x
    return graph.cast(graph.add_node("Cast", x, to=onnx.TensorProto.BFLOAT16), np.float32)


def _serialize(
    graph: Graph,
    inputs: Mapping[str, jax.ShapeDtypeStruct],
    outputs: Mapping[str, jax.ShapeDtypeStruct],
) -> bytes:
    input_types = [describe_tensor(*item) for item in inputs.items()]
    output_types = [describe_tensor(*item) for item in outputs.items()]
    model = onnx.helper.make_model(
        onnx.helper.make_graph(graph.nodes, "policy", input_types, output_types, graph.constants),
        opset_imports=[onnx.helper.make_opsetid("", _OPSET_VERSION)],
        ir_version=_IR_VERSION,
        producer_name="jaxrl",
    )
    onnx.checker.check_model(model, full_check=True)
    return model.SerializeToString()
