"""The losses of SAC and FlashSAC, on batches with hand-worked results."""

import dataclasses
import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from jaxrl import UserError, envs
from jaxrl.algos import flashsac, sac
from jaxrl.algos.rollout import Batch
from jaxrl.envs import Discrete, Masks, Spec
from jaxrl.envs.actions import Component, Composite
from jaxrl.networks.comm import CommNet, SARNet
from jaxrl.settings.network import (
    CriticConfig,
    ResidualActorConfig,
    ResidualCriticConfig,
    StochasticConfig,
)
from tests.tasks import TORQUE, collect

pytestmark = pytest.mark.usefixtures("quick_compilation", "strict_shapes")
KEY = jax.random.key(0)
COMMON = {"gamma": 0.5, "normalize_rewards": False, "n_steps": 1, "buffer_steps": 64}
COMMON |= {"warmup_steps": 0, "rollout_steps": 4, "batch_size": 8}
SAC = sac.Config(
    network=StochasticConfig(()), critic=CriticConfig((4,)), initial_temperature=2, **COMMON
)
FLASHSAC = flashsac.Config(
    network=ResidualActorConfig(4, 1),
    critic=ResidualCriticConfig(4, 1, atoms=3),  # At -5, 0 and 5.
    initial_temperature=1e-12,
    **COMMON,
)


def init(module, spec, config):
    return jax.jit(lambda: module.init(KEY, spec, config, 1))()


def set_head(variables, bias):
    """Makes the network output `bias` for any input."""

    def replace(path, x):
        *_, layer, name = (entry.key for entry in path)
        return x if layer != "head" else jnp.float32(bias) if name == "bias" else 0 * x

    return jax.tree.map_with_path(replace, variables)


def set_outputs(state, actor, critics, targets):
    def set_critics(biases):
        return [set_head(state.params["critics"][0], bias) for bias in biases]

    params = {"actor": set_head(state.params["actor"], actor), "critics": set_critics(critics)}
    return state.replace(params=state.params | params, targets={"critics": set_critics(targets)})


def make_batch(action, terminated, truncated, **fields):
    """Transitions with a reward of 1."""
    action, terminated, truncated = (jnp.array(x)[None] for x in (action, terminated, truncated))
    reward = jnp.ones(terminated.shape)
    obs = jax.random.normal(KEY, (*reward.shape, 1))
    fields = {"valid": reward > 0, "carry": ((), [(), ()])} | fields
    return Batch(obs, action, None, reward, terminated, truncated, -obs, **fields)


def test_discrete_losses_match_hand_worked_values():
    state = init(sac, Spec((1,), Discrete(3), 9), SAC)
    # A critic's outputs are a shared term and one for each action. The third action is masked.
    state = set_outputs(
        state,
        actor=np.log([1, 3, 100]),
        critics=[[0, 1, 2, 50], [1, 2, 0, 50]],
        targets=[[0, 4, 12, 50], [0, 8, 8, 50]],
    )
    masks = Masks(actions=jnp.broadcast_to(jnp.array([True, True, False]), (1, 2, 3)))
    batch = make_batch([0, 1], [True, False], [False, True], masks=masks, final_masks=masks)
    entropy = 0.25 * math.log(4) + 0.75 * math.log(4 / 3)
    target = 1 + 0.5 * (0.25 * 4 + 0.75 * 8 + 2 * entropy)  # The minimum is for each action.
    critic_loss = ((1 - 1) ** 2 + (3 - 1) ** 2 + (2 - target) ** 2 + (1 - target) ** 2) / 2
    excess_entropy = entropy - SAC.target_entropy_fraction * math.log(2)
    actor_loss = -(0.25 * 1 + 0.75 * 1) - 2 * entropy + math.log(2) * excess_entropy

    differentiate = jax.jit(jax.value_and_grad(sac.loss, has_aux=True))
    (loss, metrics), gradient = differentiate(state.params, state, batch, KEY)
    assert loss == pytest.approx(critic_loss + actor_loss, rel=1e-5)
    assert metrics["entropy"] == pytest.approx(entropy)
    assert gradient["log_temperature"] == pytest.approx(excess_entropy, rel=1e-5)


def test_continuous_losses_match_numerical_integration():
    state = init(sac, Spec((1,), TORQUE, 9), SAC)
    state = set_outputs(state, actor=[0.5, math.log(2)], critics=[[3], [5]], targets=[[6], [4]])
    count = 100_000
    batch = make_batch(np.zeros((count, 1), np.float32), *np.zeros((2, count), bool))
    batch = batch._replace(step_count=jnp.full((1, count), 3))
    base = stats.norm(0.5, 2)
    entropy = base.entropy() + base.expect(lambda u: -2 * np.log(np.cosh(u)), lb=-30, ub=30)

    def compute_losses(params):
        critic_loss, _ = sac.critic_loss(params["critics"], state, batch, KEY)
        return critic_loss, sac.actor_loss(params, state, batch, KEY)

    def compute_log_prob(u):
        return base.logpdf(u) + 2 * np.log(np.cosh(u))

    def compute_squared_errors(u):
        target = 1 + 0.5**3 * (4 - 2 * compute_log_prob(u))
        return (3 - target) ** 2 + (5 - target) ** 2

    expected = (
        base.expect(compute_squared_errors, lb=-30, ub=30),
        -3 - 2 * entropy + math.log(2) * (entropy - SAC.target_entropy),
    )
    np.testing.assert_allclose(jax.jit(compute_losses)(state.params), expected, rtol=0.01)


def test_the_categorical_losses_match_hand_worked_values():
    state = init(flashsac, Spec((1,), TORQUE, 9), FLASHSAC)
    critics = np.array([[0.2, 0.3, 0.5], [0.25, 0.5, 0.25]])  # Their means are 1.5 and 0.
    targets = np.log([[0.1, 0.1, 0.8], [0.5, 0.25, 0.25]])  # The second has the lower mean.
    state = set_outputs(state, actor=[0, 0], critics=np.log(critics), targets=targets)
    batch = make_batch(np.zeros((2, 1), np.float32), [True, False], [False, True])
    # Termination puts all mass at 1. Truncation puts 0.5 at -1.5, 0.25 at 1 and 0.25 at 3.5.
    projected = np.array([[0, 0.8, 0.2], [0.15, 0.35 + 0.2 + 0.075, 0.05 + 0.175]])
    weights = np.array([1, 0.5], np.float32)
    expected = -(weights * (projected @ np.log(critics).T).sum(1)).mean()

    def compute_losses(params):
        critic_loss, metrics = flashsac.critic_loss(params["critics"], state, batch, KEY, weights)
        params = params | {"log_temperature": jnp.zeros(())}
        return critic_loss, metrics["priority"], flashsac.actor_loss(params, state, batch, KEY)[0]

    critic_loss, priority, actor_loss = jax.jit(compute_losses)(state.params)
    assert critic_loss == pytest.approx(expected, rel=1e-5)
    np.testing.assert_allclose(priority, [1.5 - 1, 1.5 - 0.375], rtol=1e-5)
    assert actor_loss == pytest.approx(0, abs=1e-6)  # The lower of the two means.


def test_a_flashsac_update_keeps_weight_norms_and_moves_the_running_statistics():
    config = dataclasses.replace(FLASHSAC, lr=0.1, actor_delay=1, normalize_obs=False)
    state = init(flashsac, Spec((1,), TORQUE, 9), config)
    batch = make_batch(np.full((8, 1), 0.5, np.float32), *np.zeros((2, 8), bool))
    batch = batch._replace(final_obs=batch.obs + 2)
    updated, _ = jax.jit(flashsac.update)(state, batch, KEY)
    expected_mean = 0.01 * float(batch.obs.mean() + 1)  # Both observations are in one batch.
    for before, after in [
        (state.params["actor"], updated.params["actor"]),
        (state.params["critics"][1], updated.params["critics"][1]),
    ]:
        torso = after["params"]["torso"]
        assert np.abs(torso["input"]["kernel"] - before["params"]["torso"]["input"]["kernel"]).any()
        for layer in (torso["expand_0"], after["params"]["head"]):
            np.testing.assert_allclose(np.linalg.norm(layer["kernel"], axis=0), 1, rtol=1e-5)
        for name, width in (("expand_0_norm", 16), ("output_norm", 4)):
            assert np.square(list(torso[name].values())).sum() == pytest.approx(width, rel=1e-5)
        running_mean = after["batch_stats"]["torso"]["input_norm"]["mean"]
        assert running_mean[0] == pytest.approx(expected_mean, rel=1e-4)


def test_exploration_noise_is_held_for_zeta_distributed_durations():
    config = dataclasses.replace(FLASHSAC, max_noise_repeat=3)
    state = init(flashsac, Spec((1,), TORQUE, 9), config).replace(critic_steps=1)

    def step(carry, key):
        carry, choice = flashsac.act(state, carry, jnp.zeros((4000, 1)), Masks(), key)
        return carry, choice.action[:, 0]

    _, actions = jax.lax.scan(step, flashsac.initial_carry(state, 4000), jax.random.split(KEY, 4))
    durations = (actions == actions[:1]).sum(0)
    frequencies = np.bincount(durations, minlength=5)[1:] / 4000
    np.testing.assert_allclose(frequencies, np.array([36, 9, 4, 0]) / 49, atol=0.025)


MIXED = Composite(
    (Component(("a",), (2,), (0, 0), (1, 1), False), Component(("b",), (2,), (0, 0), (2, 3), True))
)


def test_the_entropy_of_a_composite_action_is_the_sum_over_its_components():
    state = init(sac, Spec((1,), MIXED, 9), SAC)
    distribution = state.networks.actor.apply(state.params["actor"], (), jnp.zeros((20_000, 1)))[1]
    action, entropy = jax.jit(sac.sample_with_entropy)(distribution, KEY)
    assert action.shape == (20_000, MIXED.size)
    assert entropy.mean() == pytest.approx(2 * 0.6698 + math.log(12), abs=0.02)
    expected = 2 * SAC.target_entropy + SAC.target_entropy_fraction * math.log(12)
    assert sac.compute_target_entropy(SAC, distribution)[0] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("name", "channel"), [("traffic_junction", CommNet()), ("predator_prey", SARNet())]
)
def test_sac_learn_preserves_shapes_for_teams(name, channel):
    env, config = envs.make(name), dataclasses.replace(SAC, normalize_rewards=True)

    def learn_once(key):
        state = sac.init(key, env.spec, config, 1, channel)
        envs_state, batch, _ = collect(env, state, key, 2, config.rollout_steps)
        before = state, sac.init_replay(state, envs_state)
        return before, sac.learn(*before, batch, key)[:2]

    with jax.numpy_rank_promotion("allow"):
        before, after = jax.eval_shape(learn_once, KEY)
    assert jax.tree.leaves(before) == jax.tree.leaves(after)


@pytest.mark.parametrize(
    ("spec", "channel", "message"),
    [
        (Spec((1,), Discrete(2), 9), None, "discrete or composite actions. Use algo=sac"),
        (Spec((1,), TORQUE, 9, (2,)), CommNet(), "a channel"),
        (Spec((8, 8, 3), TORQUE, 9, pixels=True), None, "pixels"),
    ],
)
def test_flashsac_rejects_what_it_does_not_support(spec, channel, message):
    with pytest.raises(UserError, match=message):
        jax.eval_shape(functools.partial(flashsac.init, KEY, spec, FLASHSAC, 1, channel))
