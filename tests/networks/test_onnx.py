"""ONNX Runtime gives the actions of the policy that was converted."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl import UserError
from jaxrl.algos import flashsac, maddpg, ppo, sac
from jaxrl.envs import Discrete, Masks, Spec
from jaxrl.envs.actions import Component
from jaxrl.envs.spaces import Composite
from jaxrl.networks.comm import CommNet, IC3Net, TarMAC
from jaxrl.settings.network import NetworkConfig, StochasticConfig
from tests.networks import test_exporting
from tests.networks.test_exporting import BOX, make_policy, sample_obs

pytestmark = pytest.mark.usefixtures("quick_compilation")
onnxruntime = pytest.importorskip("onnxruntime")
VECTOR, TEAM = Spec((5,), BOX, 9), Spec((3,), Discrete(4), 9, (3,))


def make_config(**network):
    return ppo.Config(network=NetworkConfig((8, 8), **network))


CASES = test_exporting.CASES | {
    "gaussian": (VECTOR, make_config(activation="elu", min_std=0.1), None),
    "tanh_gaussian": (VECTOR, make_config(activation="swish", distribution="tanh_gaussian"), None),
    "beta with a gru": (VECTOR, make_config(distribution="beta", memory="gru"), None),
    "privileged": (
        Spec({"state": (3,), "height": (1,)}, BOX, 9, privileged=("height",)),
        make_config(),
        None,
    ),
    "frames": (Spec((4, 40, 40), Discrete(3, start=1), 9, pixels=True), make_config(), None),
    "deterministic": (VECTOR, maddpg.Config(), None),
    "sac with layer_norm": (VECTOR, sac.Config(network=StochasticConfig(layer_norm=True)), None),
    "flashsac": (VECTOR, flashsac.Config(), None),
    "commnet": (TEAM, make_config(), CommNet()),
    "tarmac": (TEAM, make_config(memory="gru"), TarMAC()),
}


def start_session(policy, masks=()):
    return onnxruntime.InferenceSession(policy.to_onnx(masks))


def name_inputs(obs):
    leaves = jax.tree.leaves(obs)
    return {"obs": leaves[0]} if len(leaves) == 1 else {f"obs.{k}": x for k, x in obs.items()}


@pytest.mark.parametrize("case", CASES)
def test_actions_match_over_several_steps_at_any_batch_size(case):
    policy, random = make_policy(*CASES[case]), np.random.default_rng(1)
    session = start_session(policy)
    shapes = {x.name: x.shape for x in session.get_inputs()}
    assert [x.name for x in session.get_outputs()] == ["actions"] + ["h_out"] * ("h_in" in shapes)
    for batch in (1, 6):
        carry, hidden = policy.initial_carry((batch,)), {}
        if "h_in" in shapes:
            hidden["h_in"] = np.zeros((batch, *shapes["h_in"][1:]), np.float32)
        for _ in range(3):
            obs = sample_obs(policy.spec, batch, random)
            expected, carry = policy.step(obs, carry)
            actual, *next_hidden = session.run(None, name_inputs(obs) | hidden)
            hidden = dict(zip(hidden, next_hidden, strict=True))
            np.testing.assert_allclose(actual, expected, atol=1e-5, rtol=0)


def test_a_bfloat16_policy_matches_within_that_precision():
    policy = make_policy(VECTOR, make_config(dtype="bfloat16"), None)
    obs = sample_obs(VECTOR, 20, np.random.default_rng(1))
    (actual,) = start_session(policy).run(None, {"obs": obs})
    np.testing.assert_allclose(actual, policy(obs), atol=0.02)


def test_each_component_of_a_composite_action_is_an_output():
    gear = Component(("gear",), (2,), (1, 0), (3, 1), True)
    throttle = Component(("throttle",), (1,), (0,), (2,), False)
    policy = make_policy(Spec((5,), Composite((gear, throttle)), 9), make_config(), None)
    obs = sample_obs(policy.spec, 20, np.random.default_rng(1))
    actual = start_session(policy).run(["actions.gear", "actions.throttle"], {"obs": obs})
    for array, expected in zip(actual, policy(obs).values(), strict=True):
        np.testing.assert_allclose(array, expected, atol=1e-5, rtol=0)


def test_masks_are_inputs():
    policy, random = make_policy(TEAM, make_config(), IC3Net()), np.random.default_rng(1)
    obs, masks = sample_obs(TEAM, 50, random), Masks(random.random((50, 3, 4)) < 0.7)
    masks = masks._replace(alive=random.random((50, 3)) < 0.7)
    inputs = {"obs": obs, "mask.actions": masks.actions, "mask.alive": masks.alive}
    (actual,) = start_session(policy, ("alive", "actions")).run(None, inputs)
    np.testing.assert_array_equal(actual, policy(obs, masks))


class ImageTorso(nn.Module):
    @nn.compact
    def __call__(self, x):
        x = nn.max_pool(nn.gelu(nn.Conv(4, (3, 3), 2)(x)), (2, 2), padding="SAME")
        x = nn.LayerNorm()(nn.avg_pool(x, (2, 2), (2, 2)))
        features = x.reshape(*x.shape[:-3], -1)[..., np.array([5, 0, 9, 2])]
        return jnp.pad(features, [(0, 0)] * (features.ndim - 1) + [(1, 0)])


class SortingTorso(nn.Module):
    @nn.compact
    def __call__(self, x):
        return jnp.sort(x)


def test_a_custom_torso_converts_or_its_primitive_is_named():
    spec = Spec((9, 9, 2), BOX, 9)
    policy = ppo.init(jax.random.key(0), spec, ppo.Config(), 1, actor_torso=ImageTorso()).policy
    policy = policy.replace(params=jax.tree.map(lambda x: 3 * x, policy.params))
    obs = sample_obs(spec, 3, np.random.default_rng(1))
    (actual,) = start_session(policy).run(None, {"obs": obs})
    np.testing.assert_allclose(actual, policy(obs), atol=1e-5, rtol=0)
    state = ppo.init(jax.random.key(0), VECTOR, ppo.Config(), 1, actor_torso=SortingTorso())
    with pytest.raises(UserError, match="the JAX primitive sort"):
        state.policy.to_onnx()
