import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl.ops import convolution

pytestmark = pytest.mark.usefixtures("strict")


def xla_convolve(x, weights, stride):
    layout = "NHWC", "HWIO", "NHWC"
    return jax.lax.conv_general_dilated(x, weights, (stride, stride), "VALID", None, None, layout)


@pytest.mark.parametrize(
    ("height", "width", "channels", "out", "kernel", "stride"),
    [
        (20, 20, 4, 6, 8, 4),
        (10, 7, 2, 16, 3, 1),
        (9, 9, 8, 8, 3, 1),
        (11, 14, 3, 2, 5, 2),  # The stride divides neither the kernel nor the sides.
        (12, 9, 1, 32, 3, 2),
        (9, 10, 3, 2, 2, 3),  # The kernel skips cells.
        (3, 3, 5, 4, 3, 1),
        (7, 6, 23, 87, 2, 1),  # Several tiles each way, and remainders.
    ],
)
def test_values_and_gradients_equal_xlas(height, width, channels, out, kernel, stride):
    generator = np.random.default_rng(0)
    x = generator.normal(size=(2, height, width, channels)).astype(np.float32)
    weights = generator.normal(size=(kernel, kernel, channels, out)).astype(np.float32) / kernel

    def compute_results(convolve):
        y, vjp = jax.vjp(lambda *inputs: convolve(*inputs, stride), x, weights)
        return y, *vjp(jnp.sin(y))

    expected = jax.jit(lambda: compute_results(xla_convolve))()
    for actual, reference in zip(
        jax.jit(lambda: compute_results(convolution.convolve))(), expected, strict=True
    ):
        np.testing.assert_allclose(actual, reference, atol=1e-4)
    by_patches = convolution.extract_patches(x, kernel, stride) @ weights.reshape(-1, out)
    np.testing.assert_allclose(by_patches, expected[0], atol=1e-4)


def test_second_derivatives_under_vmap_equal_xlas():
    generator = np.random.default_rng(0)
    # Integers, so that the summation order does not matter.
    x, weights = (
        np.float32(generator.integers(-2, 3, s)) for s in ((2, 3, 6, 5, 2), (2, 3, 3, 2, 4))
    )

    def make_second_derivative(convolve):
        gradient = jax.grad(lambda inputs: (convolve(*inputs, 2) ** 2).sum())
        return jax.jit(jax.vmap(jax.grad(lambda inputs: sum(map(jnp.sum, gradient(inputs))))))

    actual = make_second_derivative(convolution.convolve)
    assert "jaxrl_lanes" in actual.lower((x, weights)).as_text()
    jax.tree.map(
        np.testing.assert_array_equal,
        actual((x, weights)),
        make_second_derivative(xla_convolve)((x, weights)),
    )


@pytest.mark.parametrize(("batch", "dtype"), [(0, jnp.float32), (2, jnp.bfloat16)])
def test_unsupported_inputs_fall_back_to_xla(batch, dtype):
    y = convolution.convolve(jnp.ones((batch, 4, 4, 2), dtype), jnp.ones((3, 3, 2, 5), dtype), 1)
    np.testing.assert_array_equal(np.float32(y), np.full((batch, 2, 2, 5), 18))
