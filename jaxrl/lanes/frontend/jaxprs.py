"""Rewrites the equations of a traced program, at every depth."""

import functools
from collections.abc import Callable, Iterable, Sequence

import jax
from jax.extend import core

from jaxrl import jax_internals

_substitute_p = core.Primitive("lanes_substitute")
_substitute_p.multiple_results = True
_substitute_p.def_abstract_eval(lambda *_, function, result_types: result_types)
jax_internals.register_lowering(
    _substitute_p, lambda *arguments, function, result_types: function(*arguments)
)


def map_equations(
    rewrite: Callable[[core.JaxprEqn], core.JaxprEqn], jaxpr: core.Jaxpr
) -> core.Jaxpr:
    """Shared and unchanged subprograms keep their identity, which keys JAX's lowering cache."""

    @functools.cache
    def visit_jaxpr(jaxpr: core.Jaxpr) -> core.Jaxpr:
        equations = list(map(visit_equation, jaxpr.eqns))
        return jaxpr if _are_identical(equations, jaxpr.eqns) else jaxpr.replace(eqns=equations)

    def visit_equation(equation: core.JaxprEqn) -> core.JaxprEqn:
        params = {name: visit_param(x) for name, x in equation.params.items()}
        is_unchanged = _are_identical(params.values(), equation.params.values())
        return rewrite(equation if is_unchanged else equation.replace(params=params))

    def visit_param(param: object) -> object:
        if type(param) is tuple:  # Such as the branches of `cond`.
            items = tuple(map(visit_param, param))
            return param if _are_identical(items, param) else items
        return visit_jaxpr(param) if isinstance(param, core.Jaxpr) else param

    return visit_jaxpr(jaxpr)


def substitute(
    equation: core.JaxprEqn, function: Callable[..., Sequence[jax.Array]]
) -> core.JaxprEqn:
    """An equation that lowers to `function(*operands)`. It supports no `vmap` or derivative."""
    params = {"function": function, "result_types": tuple(x.aval for x in equation.outvars)}
    return equation.replace(primitive=_substitute_p, params=params)


def _are_identical(first: Iterable[object], second: Iterable[object]) -> bool:
    return all(x is y for x, y in zip(first, second, strict=True))
