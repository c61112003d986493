"""An exported policy acts as the original does, at any batch size and without jaxrl."""

import jax
import numpy as np
import pytest

from jaxrl import UserError
from jaxrl.algos import dqn, get_algorithm, maddpg, ppo
from jaxrl.envs import Box, Discrete, Masks, Spec
from jaxrl.networks.comm import IC3Net, SARNet
from jaxrl.settings.network import DeterministicConfig, NetworkConfig
from jaxrl.settings.q_learning import QNetworkConfig

pytestmark = pytest.mark.usefixtures("quick_compilation")
BOX = Box((-3.0, 0.0), (3.0, 5.0))
CAMERA = Spec({"screen": (2, 6, 6), "speed": (2,), "tip": (1,)}, BOX, 9, pixels=("screen",))
CASES = {
    "pixels and memory": (
        CAMERA,
        ppo.Config(network=NetworkConfig((8,), memory="lstm", critic_only=("tip",))),
        None,
    ),
    "two sides with a channel": (
        Spec((3,), Discrete(4, blends=True), 9, (3,), sides=("a", "a", "b")),
        maddpg.Config(network=DeterministicConfig((8, 8), memory="gru", separate_weights=True)),
        SARNet(),
    ),
    "dueling q-values": (
        Spec((3,), Discrete(4, limits=(4, 2)), 9, (2,)),
        dqn.Config(network=QNetworkConfig((8, 8), memory="gru", memory_size=8)),
        None,
    ),
}


def make_policy(spec, config, channel):
    """With weights and normalisers far from their first values, which would hide mistakes."""
    init = get_algorithm(config).init
    shapes = jax.eval_shape(lambda: init(jax.random.key(0), spec, config, 1, channel).policy)
    random = np.random.default_rng(0)
    samplers = {
        False: lambda x: random.normal(0, 0.3, x.shape),
        True: lambda x: random.uniform(1, 2, x.shape),
    }
    return jax.tree.map_with_path(
        lambda path, x: samplers["variance" in str(path)](x).astype(x.dtype), shapes
    )


def sample_obs(spec, batch, random):
    def sample_part(part):
        shape = batch, *spec.team_shape, *part.shape
        return (
            random.integers(256, size=shape, dtype=np.uint8)
            if part.pixels
            else random.normal(size=shape).astype(np.float32)
        )

    return spec.map_obs(sample_part)


@pytest.mark.parametrize("case", CASES)
def test_a_policy_with_memory_matches_over_several_steps(case):
    policy, random = make_policy(*CASES[case]), np.random.default_rng(1)
    exported = jax.export.deserialize(policy.export().serialize())
    call = jax.jit(exported.call)
    for batch in (1, 5):
        carry = policy.initial_carry((batch,))
        packed = np.zeros((batch, *exported.in_avals[-1].shape[1:]), np.float32)
        for _ in range(3):
            obs = sample_obs(policy.spec, batch, random)
            (expected, carry), (action, packed) = policy.step(obs, carry), call(obs, packed)
            np.testing.assert_allclose(action, expected, atol=1e-5)


def test_it_samples_and_obeys_masks():
    spec, random = Spec((3,), Discrete(4), 9, (3,)), np.random.default_rng(1)
    policy = make_policy(spec, ppo.Config(network=NetworkConfig((8, 8))), IC3Net())
    obs, allowed = sample_obs(spec, 50, random), np.tile([False, True, True, False], (50, 3, 1))
    masks, key = Masks(allowed, random.random((50, 3)) < 0.7), jax.random.key(4)
    exported = policy.export(sample=True, masks=("actions", "alive"))
    action = exported.call(obs, key=jax.random.key_data(key), actions=allowed, alive=masks.alive)
    np.testing.assert_array_equal(
        action, policy.step(obs, policy.initial_carry((50,)), key, masks)[0]
    )
    assert set(np.unique(action)) == {1, 2}
    with pytest.raises(UserError, match="cannot have the mask 'hears'"):
        make_policy(*CASES["pixels and memory"]).export(masks=["hears"])
