"""`vectorize` under JAX's transformations, and where it must fall back to plain vmap."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jaxrl import lanes
from jaxrl.lanes.ir import builder
from tests.lanes.compare import assert_kernel_matches_vmap, assert_same, count_kernels


def step_spring(state, stiffness):
    speed = state["speed"] - 0.1 * stiffness * jnp.sin(state["position"])
    return {"position": state["position"] + 0.1 * speed, "speed": speed}


def make_states(*shape):
    position, speed = np.random.default_rng(0).standard_normal((2, *shape, 3), np.float32)
    return {"position": position, "speed": speed}


@pytest.mark.parametrize("rows", [1, 3, 16, 17, 100])
def test_any_batch_size(rows):
    assert_kernel_matches_vmap(
        step_spring, make_states(rows), np.linspace(1, 2, rows, dtype=np.float32)
    )


TRANSFORMS = {
    "no vmap": (lambda f: f, ()),
    "an empty batch": (lambda f: jax.vmap(f, (0, None)), (0,)),
    "other axes": (lambda f: jax.vmap(f, (1, None), 1), (5,)),
    "nested vmap": (lambda f: jax.vmap(jax.vmap(f, (0, None)), (1, None)), (5, 7)),
    "scan": (
        lambda f: (
            lambda s, k: lax.scan(lambda s, _: (jax.vmap(f, (0, None))(s, k), s), s, length=4)
        ),
        (5,),
    ),
    "pmap": (
        lambda f: jax.pmap(jax.vmap(f, (0, None)), in_axes=(0, None)),
        (jax.local_device_count(), 5),
    ),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_transformations(name):
    transform, shape = TRANSFORMS[name]
    vectorized = transform(lanes.vectorize(step_spring))
    assert_same(
        vectorized(make_states(*shape), 2.0), transform(step_spring)(make_states(*shape), 2.0)
    )


def test_nested_vmaps_make_one_call():
    vectorized = jax.vmap(jax.vmap(lanes.vectorize(step_spring), (0, None)), (0, None))
    assert count_kernels(vectorized, make_states(5, 7), 2.0) == 1


def test_keywords_none_and_empty_arrays():
    def function(x, *, nothing, empty):
        return {"twice": 2 * x, "nothing": nothing, "empty": empty + 1}

    arguments = {"nothing": None, "empty": np.zeros((4, 0), np.float32)}
    x = np.arange(4.0, dtype=np.float32)
    assert_same(
        jax.vmap(lanes.vectorize(function))(x, **arguments), jax.vmap(function)(x, **arguments)
    )


def test_constant_results_keep_their_types():
    constants = False, 1, 2.5, jnp.array(True), np.uint8(3), jnp.float32(4)
    assert_kernel_matches_vmap(lambda x: (x, *constants), np.arange(3, dtype=np.float32))


def test_a_vectorized_function_inside_another_joins_its_kernel(caplog):
    inner = lanes.vectorize(step_spring)
    assert_kernel_matches_vmap(lambda state: inner(inner(state, 1.0), 2.0), make_states(5))
    assert "plain vmap" not in caplog.text


def test_a_kernel_runs_with_jit_disabled():
    with jax.disable_jit():
        assert_same(
            lanes.vectorize(step_spring)(make_states(), 2.0), step_spring(make_states(), 2.0)
        )


def test_a_traced_value_in_the_closure_is_an_input():
    def run(wrap, stiffness):
        return jax.vmap(wrap(lambda state: step_spring(state, stiffness)))(make_states(5))

    vectorized = jax.jit(lambda stiffness: run(lanes.vectorize, stiffness))
    assert count_kernels(vectorized, 2.0) == 1
    for stiffness in (2.0, 3.0):
        assert_same(vectorized(stiffness), run(lambda f: f, stiffness))


@pytest.mark.parametrize("derivative", [jax.grad, jax.jacfwd, jax.hessian])
def test_derivatives_are_those_of_the_plain_function(derivative):
    def energy(wrap, stiffness):
        step = jax.vmap(wrap(lambda state, steps: step_spring(state, stiffness * steps)))
        return jnp.square(step(make_states(5), np.arange(5))["position"]).sum()

    actual = derivative(lambda stiffness: energy(lanes.vectorize, stiffness))(2.0)
    assert_same(actual, derivative(lambda stiffness: energy(lambda f: f, stiffness))(2.0))


def test_a_custom_gradient_is_kept():
    @jax.custom_vjp
    def halved_gradient(x):
        return x

    halved_gradient.defvjp(lambda x: (x, None), lambda _, g: (g / 2,))
    vectorized = jax.vmap(lanes.vectorize(lambda x: 6 * halved_gradient(x)))
    np.testing.assert_allclose(jax.grad(lambda x: vectorized(x).sum())(np.ones(3, np.float32)), 3)


def test_a_lane_outside_a_branch_does_not_run_its_loop():
    """Plain vmap would count down from -1 for four billion steps."""

    def count_down(n):
        return lax.while_loop(lambda c: c[0] != 0, lambda c: (c[0] - 1, c[1] + 2), (n, 0))[1]

    vectorized = jax.vmap(lanes.vectorize(lambda n: lax.cond(n >= 0, count_down, lambda n: n, n)))
    np.testing.assert_array_equal(vectorized(np.int32([3, -1, 0, 5])), [6, -1, 0, 10])


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: jnp.convolve(x, x), "no rule for the operation convolution"),
        (lambda x: (x.astype(jnp.bfloat16) * 2).astype(x.dtype), "uses the type tensor<3xbf16>"),
        (lambda x: jnp.outer(jnp.resize(x, 600), jnp.resize(x, 600)).max(), "too large"),
        (lambda x: jax.debug.callback(lambda: None) or x + 1, "side effects"),
        (lambda x: jax.pure_callback(np.sin, x, x, vmap_method="sequential"), "calls back"),
    ],
)
def test_an_unsupported_function_falls_back_and_logs_the_reason(function, reason, caplog):
    x = make_states(5)["position"]
    assert_same(jax.vmap(lanes.vectorize(function))(x), jax.vmap(function)(x))
    (line,) = (record.message for record in caplog.records if record.name.startswith("jaxrl"))
    assert "plain vmap" in line
    assert reason in line


def test_a_collective_over_the_lanes_falls_back():
    def centre(x):
        return x - lax.pmean(x, "lanes")

    actual = jax.vmap(lanes.vectorize(centre), axis_name="lanes")(np.float32([1, 2, 6]))
    np.testing.assert_allclose(actual, [-2, -1, 3])


def test_too_long_a_program_falls_back(monkeypatch, caplog):
    monkeypatch.setattr(builder, "MAX_INSTRUCTIONS", 50)
    x = make_states(5)["position"]
    assert_same(jax.vmap(lanes.vectorize(lambda x: jnp.cos(5 * x)))(x), np.cos(5 * x), atol=1e-5)
    assert "over 50 scalar operations" in caplog.text


def test_a_tpu_gets_plain_vmap(caplog):
    traced = jax.jit(jax.vmap(lanes.vectorize(step_spring), (0, None))).trace(make_states(5), 2.0)
    assert "custom_call" not in traced.lower(lowering_platforms=("tpu",)).as_text()
    assert "CPUs and NVIDIA GPUs only" in caplog.text


def test_key_requires_results_like():
    with pytest.raises(ValueError, match="together"):
        lanes.vectorize(step_spring, key="spring")
