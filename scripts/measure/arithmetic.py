"""Each algorithm's matmul FLOP/s in its update, as a fraction of this machine's peak."""

import functools
import math
import statistics
import time

import jax
import jax.numpy as jnp
import threadpoolctl
from jax.extend.core import Jaxpr, jaxprs_in_params

import jaxrl
from jaxrl import jax_internals
from jaxrl.algos import get_algorithm, rollout
from jaxrl.runner.configuration import composition
from measure import table
from measure.usage import CASES

_UPDATE_COUNT, _MATRIX_SIZE = 40, 512  # A multiple of ACKTR's refresh interval.


def arithmetic() -> None:
    """Alternates updates and large matmuls on all cores. Only live matmuls count as FLOPs."""
    square = jnp.full((jax.device_count(), _MATRIX_SIZE, _MATRIX_SIZE), 1 / _MATRIX_SIZE)
    powers = jax.pmap(lambda x: jax.lax.scan(lambda y, _: (y @ x, None), x, length=100)[0])
    for name, (overrides, _) in CASES.items():
        learn, arguments = _make_update_loop(overrides.split())
        traced = jax.make_jaxpr(learn, axis_env=[("devices", jax.device_count())])(
            *jax.tree.map(lambda x: x[0], arguments)
        ).jaxpr
        flop_count = count_flops(
            jax_internals.eliminate_dead_code(traced, [True] * len(traced.outvars))[0]
        )
        programs = (
            (jax.pmap(learn, "devices"), arguments, flop_count),
            (powers, [square], 200 * _MATRIX_SIZE**3),
        )
        _measure_seconds(programs[0][0], *arguments)  # Compiles it, and loads LAPACK.
        with threadpoolctl.threadpool_limits(1, "blas"):
            rates = [
                [count / _measure_seconds(f, *x) for f, x, count in programs] for _ in range(7)
            ]
        ours, peak = (
            jax.device_count() * statistics.median(x) / 1e9 for x in zip(*rates, strict=True)
        )
        megaflops_per_update = jax.device_count() * flop_count / _UPDATE_COUNT / 1e6
        table.print_row(
            f"{name}: MFLOP in an update; GFLOP/s, against large products",
            f"{megaflops_per_update:,.0f}; {ours:,.0f}",
            f"{peak:,.0f}; {ours / peak:.0%} of it",
        )


def count_flops(jaxpr: Jaxpr) -> float:
    """Branches count as equally likely, and a loop of unknown length as one pass."""
    total = 0.0
    for equation in jaxpr.eqns:
        inner = list(map(count_flops, jaxprs_in_params(equation.params)))
        if equation.primitive.name == "dot_general":
            (contracting_axes, _), _ = equation.params["dimension_numbers"]
            depth = math.prod(equation.invars[0].aval.shape[axis] for axis in contracting_axes)
            total += 2 * depth * equation.outvars[0].aval.size
        elif equation.primitive.name == "cond":
            total += statistics.mean(inner)
        else:
            total += sum(inner) * equation.params.get("length", 1)
    return total


def _make_update_loop(overrides: list[str]):
    """Updates on one batch of the preset's size, and their arguments for each device."""
    settings = composition.compose(composition.parse(overrides), "cpu")
    algo, env = settings.algo, jaxrl.envs.make(**vars(settings.env))
    algorithm, channel = get_algorithm(algo), jaxrl.networks.comm.make(settings.comm)
    num_envs = getattr(algo, "batch_size", settings.batch_steps) // algo.rollout_steps
    num_envs //= jax.device_count()

    def initialize(key):
        state = algorithm.init(jax.random.key(0), env.spec, algo, 10**6, channel)
        envs = rollout.init(env, key, num_envs, algorithm.initial_carry(state, num_envs))
        act = functools.partial(algorithm.act, state)
        batch = rollout.collect(env, act, envs, key, algo.rollout_steps)[1]
        return state.replace(updates=state.updates + 1000), batch, key

    def learn(state, batch, key):
        def update(state, key):
            return algorithm.learn(state, None, batch, key, "devices")[0], None

        return jax.lax.scan(update, state, jax.random.split(key, _UPDATE_COUNT))[0]

    return learn, jax.pmap(initialize)(jax.random.split(jax.random.key(0), jax.device_count()))


def _measure_seconds(function, *arguments) -> float:
    start_time = time.monotonic()
    jax.block_until_ready(function(*arguments))
    return time.monotonic() - start_time


PARTS = (arithmetic,)
