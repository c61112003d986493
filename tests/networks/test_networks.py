import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl import UserError
from jaxrl.algos import ppo
from jaxrl.envs import Box, Discrete, Spec
from jaxrl.networks import layers
from jaxrl.settings.network import NetworkConfig

pytestmark = pytest.mark.usefixtures("strict")
KEY = jax.random.key(0)


def new_policy(space, shape=(4,), pixels=False, **network):
    spec, config = (
        Spec(shape, space, 10, pixels=pixels),
        ppo.Config(network=NetworkConfig(**network)),
    )
    return jax.jit(lambda: ppo.init(KEY, spec, config, 1).policy)()


@pytest.mark.parametrize("shape", [(3, 64), (64, 3), (64, 1), (256, 256)])
def test_orthogonal_weights(shape):
    weights = np.asarray(layers.orthogonal(KEY, shape))
    assert weights.shape == shape
    np.testing.assert_allclose(np.linalg.svd(weights, compute_uv=False), 1, atol=1e-5)


@pytest.mark.parametrize("width", [3, 7])
def test_dense_has_the_gradient_of_flax(width):
    x, ours = jax.random.normal(KEY, (2, 5, width)), layers.dense(4, 1.0, "layer")

    def gradient(layer):
        return jax.grad(lambda *args: jnp.sin(layer.apply(*args)).sum(), (0, 1))(
            ours.init(KEY, x), x
        )

    jax.tree.map(
        lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5),
        gradient(ours),
        gradient(nn.Dense(4)),
    )


def test_actions_reach_both_bounds_and_never_pass_them():
    box = Box((-3.0, -0.4, 0.0), (3.0, 0.4, 5.0))
    policy = new_policy(box, initial_std=3.0)
    actions, _ = policy.step(np.zeros((1000, 4)), (), KEY)
    inside = np.nextafter(np.float32(0.4), np.float32(0))  # float32(0.4) is above 0.4.
    np.testing.assert_array_equal(actions.min(0), np.float32([-3, -inside, 0]))
    np.testing.assert_array_equal(actions.max(0), np.float32([3, inside, 5]))
    np.testing.assert_allclose(box.from_policy(jnp.array([0.5, -0.5, 0])), [1.5, -0.2, 2.5])


def test_a_batch_of_observations_acts_like_single_ones():
    policy, obs = new_policy(Box((-1.0,), (1.0,))), np.random.default_rng(0).normal(size=(5, 4))
    np.testing.assert_allclose(policy(obs), [policy(row) for row in obs], atol=1e-7)


def test_misuse_is_named():
    with pytest.raises(ValueError, match=r"must end in \(4,\), but is \(4, 1\)"):
        new_policy(Discrete(2))(np.zeros((4, 1)))
    with pytest.raises(TypeError, match=r"policy\.step"):
        new_policy(Discrete(2), memory="gru")(np.zeros(4))
    with pytest.raises(ValueError, match="a dictionary of goal, place"):
        new_policy(Discrete(2), {"place": (2,), "goal": (2,)})({"place": np.zeros(2)})


def test_the_lstm_equals_flaxs_with_a_forget_bias_of_one():
    x, (cell, output) = jax.random.normal(KEY, (2, 5)), jax.random.normal(KEY, (2, 2, 3))
    ours, carry = layers.LSTM(3), jnp.concatenate([cell, output], -1)
    params = jax.tree.map(lambda x: jax.random.normal(KEY, x.shape), ours.init(KEY, carry, x))
    gates, theirs = params["params"]["gates"], {}
    for gate, kernel, bias in zip(
        "figo", np.split(gates["kernel"], 4, 1), np.split(gates["bias"], 4), strict=True
    ):
        theirs[f"i{gate}"] = {"kernel": kernel[:5]}
        theirs[f"h{gate}"] = {"kernel": kernel[5:], "bias": bias + float(gate == "f")}
    expected, _ = nn.LSTMCell(3).apply({"params": theirs}, (cell, output), x)
    np.testing.assert_allclose(ours.apply(params, carry, x)[0], np.hstack(expected), atol=1e-6)


def test_a_screen_gets_the_classic_network_and_reads_alike_in_either_layout():
    first, last = (
        new_policy(Box((-1.0,), (1.0,)), shape, pixels=True, hidden_sizes=(256,))
        for shape in ((4, 84, 84), (84, 84, 4))
    )
    layers = first.params["params"]["torso"]
    assert {name: layer["kernel"].shape for name, layer in layers.items()} == {
        "conv_0_of_0": (8, 8, 4, 16),
        "conv_1_of_0": (4, 4, 16, 32),
        "hidden_0": (2592, 256),
    }
    assert first.obs_statistics is None
    frames = np.random.default_rng(0).integers(256, size=(3, 4, 84, 84), dtype=np.uint8)
    np.testing.assert_allclose(first(frames), last(frames.transpose(0, 2, 3, 1)), atol=1e-6)
    np.testing.assert_allclose(first(frames)[0], first(frames[0].astype(float)), atol=1e-6)


@pytest.mark.parametrize(
    ("shape", "network", "message"),
    [
        ((4,), {"torso": "cnn"}, "needs a grid or an image"),
        ((10, 10, 4), {"conv_layers": ((8, 3, 1),)}, "Set algo.network.torso=cnn"),
        ((10, 10), {"torso": "cnn", "conv_layers": ((8, 8, 4), (8, 4, 2))}, "4 meets a side of 1"),
    ],
)
def test_convolutions_that_do_not_fit_are_refused(shape, network, message):
    with pytest.raises(UserError, match=message):
        new_policy(Discrete(2), shape, **network)


def test_bfloat16_rounds_the_product_but_not_the_bias_or_the_gradient_dtype():
    layer = layers.dense(1, 1.0, "layer", dtype="bfloat16")
    almost_one = np.float32(1 + 2**-10)  # bfloat16 keeps 7 bits of the fraction.
    params = {"params": {"kernel": jnp.full((2, 1), almost_one), "bias": jnp.full(1, almost_one)}}
    x = jnp.array([[3 * almost_one, 4]], jnp.float32)
    output, gradient = jax.value_and_grad(lambda params: layer.apply(params, x).sum())(params)
    assert (output, output.dtype) == (8 + 2**-10, jnp.float32)
    assert gradient["params"]["kernel"].dtype == jnp.float32
    np.testing.assert_array_equal(gradient["params"]["kernel"], [[3], [4]])


@pytest.mark.parametrize(("shape", "pixels"), [((4,), False), ((8, 8, 3), True), ((80,), False)])
def test_a_bfloat16_network_has_the_weights_of_a_float32_one_and_close_actions(shape, pixels):
    exact, rounded = (
        new_policy(Box.unit(2), shape, pixels, dtype=dtype) for dtype in ("float32", "bfloat16")
    )
    jax.tree.map(np.testing.assert_array_equal, rounded.params, exact.params)
    obs = np.random.default_rng(0).integers(256 if pixels else 2, size=(5, *shape), dtype=np.uint8)
    error = np.abs(rounded(obs) - exact(obs)).max() / np.abs(exact(obs)).max()
    assert 0 < error < 0.03
