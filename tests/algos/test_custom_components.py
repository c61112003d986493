"""The algorithms with custom modules, optimisers and losses, and under JAX transformations."""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.flatten_util import ravel_pytree

from jaxrl import UserError
from jaxrl.algos import a2c, a3c, acktr, maddpg, ppo
from jaxrl.envs import Spec, TimeStep, wrap
from jaxrl.networks.comm import TarMAC
from jaxrl.settings.network import DeterministicConfig, NetworkConfig
from tests.tasks import (
    CHOICE,
    TORQUE,
    Cue,
    Secret,
    collect,
    final_return,
    get_module,
    sign_of,
    train,
)

KEY = jax.random.key(0)
CONFIGS = [
    ppo.Config(epochs=1, minibatches=1, rollout_steps=4),
    a2c.Config(rollout_steps=4),
    a3c.Config(num_workers=1, rollout_steps=4),
    acktr.Config(rollout_steps=4),
    maddpg.Config(rollout_steps=4),
]
each_algorithm = pytest.mark.parametrize("config", CONFIGS, ids=lambda config: config.name)
LAYERS = nn.Sequential([nn.Dense(8), nn.LayerNorm(), nn.tanh])  # With a list, it has no hash.


class RecurrentTorso(nn.Module):
    @nn.compact
    def __call__(self, carry, x):
        return nn.LSTMCell(8)(carry, x)

    @nn.nowrap
    def initial_carry(self, leading_shape):
        return (jnp.zeros((*leading_shape, 8)),) * 2


class HiddenBonus:
    """One step, rewarded for the cue's sign, plus a bonus of ±3 that the actor cannot observe."""

    spec = Spec({"bonus": (1,), "cue": (1,)}, CHOICE, 10)

    def reset(self, key):
        obs = dict(zip(("bonus", "cue"), jax.random.rademacher(key, (2, 1), float), strict=True))
        return obs, TimeStep.first(obs)

    def step(self, key, obs, action):
        reward = obs["cue"][0] * sign_of(action) + 3 * obs["bonus"][0]
        return obs, TimeStep(obs, reward, jnp.array(True))


def init_and_collect(config, env=None, **components):
    env = env or wrap(Cue(actions=TORQUE))
    state = get_module(config).init(KEY, env.spec, config, 10, **components)
    return state, collect(env, state, KEY, 6, 4)[1]


def flatten(tree):
    return ravel_pytree(tree)[0]


@each_algorithm
def test_an_update_uses_the_custom_loss_and_optimizer(config):
    """For a loss of |params|² / 2, a plain step of 0.25 must shrink every weight by a quarter."""
    algorithm = get_module(config)

    def l2_loss(params, *rest):
        return optax.tree.norm(params, squared=True) / 2, algorithm.loss(params, *rest)[1]

    @jax.jit
    def run():
        components = {"actor_torso": LAYERS, "critic_torso": LAYERS, "optimizer": optax.sgd(0.25)}
        state, batch = init_and_collect(config, loss=l2_loss, **components)
        return state, *algorithm.update(state, batch, KEY)

    before, after, metrics = run()
    assert "lr" not in metrics
    assert "own" in after.params["actor"]["params"]["torso"]
    if algorithm is acktr:  # The natural gradient is still a descent direction.
        assert (
            flatten(after.params["actor"]) @ flatten(before.params["actor"])
            < np.square(flatten(before.params["actor"])).sum()
        )
        return
    np.testing.assert_allclose(
        flatten(after.params["actor"]), 0.75 * flatten(before.params["actor"]), atol=1e-6
    )


def test_an_optimizer_factory_gets_the_scheduled_rate_and_the_params():
    @jax.jit
    def run():
        config = dataclasses.replace(CONFIGS[0], lr=0.5)
        state, batch = init_and_collect(
            config, optimizer=lambda lr: optax.chain(optax.scale(0), optax.add_decayed_weights(-lr))
        )
        return state.params, ppo.update(state.replace(updates=5), batch, KEY)[0].params

    before, after = run()
    np.testing.assert_allclose(flatten(after), 0.75 * flatten(before), atol=1e-6)


def test_a_custom_recurrent_torso_solves_a_delayed_cue():
    config = ppo.Config(lr=1e-2, rollout_steps=8, minibatches=1, network=NetworkConfig((8,)))
    _, episodes = train(wrap(Cue(delay=3)), config, 100, actor_torso=RecurrentTorso())
    assert final_return(episodes) > 0.95


def test_custom_torsos_have_separate_weights_for_each_agent():
    config = maddpg.Config(network=DeterministicConfig(separate_weights=True), rollout_steps=4)
    components = {
        "channel": TarMAC(),
        "actor_torso": RecurrentTorso(),
        "critic_torso": RecurrentTorso(),
    }
    state = jax.eval_shape(
        lambda: maddpg.update(*init_and_collect(config, wrap(Secret()), **components), KEY)[0]
    )
    for network in state.params.values():
        leaves = [x for path, x in jax.tree.leaves_with_path(network) if "own" in str(path)]
        assert {x.shape[0] for x in leaves} == {2}


def test_a_privileged_critic_gets_critic_only_observations():
    network = NetworkConfig((16,), critic_only=("bonus",))
    config = ppo.Config(lr=1e-2, rollout_steps=4, minibatches=1, network=network)
    state, _ = train(wrap(HiddenBonus()), config, 100)
    assert state.policy({"cue": [[-1.0], [1.0]]}).tolist() == [0, 1]
    obs = state.normalize_obs({"cue": jnp.ones((2, 1)), "bonus": jnp.array([[-1.0], [1.0]])})
    _, choice, value = state.networks.apply(state.params, ((), ()), obs)
    np.testing.assert_array_equal(*choice.logits)
    np.testing.assert_allclose(state.return_statistics.denormalize(value), [-2, 4], atol=0.2)


def test_an_off_policy_critic_gets_critic_only_observations():
    config = maddpg.Config(network=DeterministicConfig(critic_only=("bonus",)), rollout_steps=4)
    params = jax.eval_shape(
        lambda: maddpg.update(*init_and_collect(config, wrap(HiddenBonus())), KEY)[0]
    ).params
    assert params["actor"]["params"]["torso"]["hidden_0"]["kernel"].shape == (1, 64)
    assert params["critics"][0]["params"]["agent"]["input"]["kernel"].shape == (2, 64)


@pytest.mark.parametrize("config", [CONFIGS[0], CONFIGS[1], CONFIGS[4]], ids=lambda x: x.name)
def test_an_update_can_be_swept_and_differentiated(config):
    """A plain step is linear in its rate, so the derivative equals a difference."""

    def compute_param_sum(lr):
        state, batch = init_and_collect(config, optimizer=optax.sgd)
        state = state.replace(config=dataclasses.replace(state.config, lr=lr))
        params = get_module(config).update(state, batch, KEY)[0].params
        return flatten(params["critics" if config.name == "maddpg" else "actor"]).sum()

    values, gradients = jax.jit(jax.vmap(jax.value_and_grad(compute_param_sum)))(
        jnp.array([0.0, 1.0])
    )
    assert abs(values[1] - values[0]) > 1e-3
    np.testing.assert_allclose(gradients, values[1] - values[0], rtol=1e-3, atol=1e-4)


@each_algorithm
def test_a_shape_error_names_the_array(config):
    state, batch = jax.eval_shape(lambda: init_and_collect(config))
    algorithm = get_module(config)
    invalid_batches = {
        r"batch.reward must be \[time, envs\]": lambda x: x._replace(reward=x.reward[..., None]),
        r"batch.action has the shape \(4, 6\)": lambda x: x._replace(action=x.action[..., 0]),
        r"batch.final_obs .* be \(4, 6, 1\)": lambda x: x._replace(final_obs=x.obs.swapaxes(0, 1)),
        r"batch.truncated has": lambda x: x._replace(truncated=x.truncated[0]),
    }
    for message, corrupt in invalid_batches.items():
        with pytest.raises(ValueError, match=message):
            jax.eval_shape(lambda s, b, f=corrupt: algorithm.update(s, f(b), KEY), state, batch)
    with pytest.raises(ValueError, match=r"must end in \(1,\)"):
        jax.eval_shape(algorithm.act, state, batch.carry, jnp.zeros((6, 2)), batch.masks, KEY)


@pytest.mark.parametrize(
    ("config", "components", "message"),
    [
        (CONFIGS[0], {"optimizer": 1e-3}, "must be an Optax optimiser"),
        (CONFIGS[0], {"actor_torso": nn.relu}, "instance of flax.linen.Module"),
        (CONFIGS[0], {"actor_torso": nn.Sequential([jnp.ravel])}, r"as \[batch, size\]"),
        (CONFIGS[1], {"loss": lambda *x: (a2c.loss(*x)[0], {})}, "the Terms of a2c.loss"),
        (CONFIGS[3], {"actor_torso": nn.DenseGeneral(4)}, "nn.Dense and nn.Conv layers only"),
        (ppo.Config(network=NetworkConfig(critic_only=("x",))), {}, "needs a dictionary"),
        (ppo.Config(network=NetworkConfig(shared=True)), {"critic_torso": LAYERS}, "shared=false"),
    ],
)
def test_an_invalid_component_is_rejected(config, components, message):
    with pytest.raises(UserError, match=message):
        jax.eval_shape(
            lambda: get_module(config).update(*init_and_collect(config, **components), KEY)
        )
