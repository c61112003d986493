"""The losses, updates and exploration of DQN and PQN, on batches with known results."""

import dataclasses
import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from jaxrl import UserError
from jaxrl.algos import dqn, pqn, q_learning
from jaxrl.algos.rollout import Batch
from jaxrl.envs import Discrete, Masks, Spec, wrap
from jaxrl.ops.epsilon_greedy import EpsilonGreedy
from jaxrl.settings.q_learning import QNetworkConfig
from tests.tasks import TORQUE, Corridor, get_module, train

pytestmark = pytest.mark.usefixtures("strict_shapes")
KEY, SPEC = jax.random.key(0), Spec((1,), Discrete(2), 100)
LINEAR = {"gamma": 0.5, "normalize_obs": False, "network": QNetworkConfig((), dueling=False)}
DQN, PQN = dqn.Config(n_steps=1, **LINEAR), pqn.Config(**LINEAR)


def make_params(*slopes):
    """Q(o, a) = slopes[a] o."""
    head = {"kernel": np.float32([slopes]), "bias": np.zeros(len(slopes), np.float32)}
    return {"actor": {"params": {"head": head}}}


@functools.cache
def make_initial_state(config, spec=SPEC):
    return jax.jit(lambda: get_module(config).init(KEY, spec, config, 10))()


def make_state(config, **changes):
    """Q(o) = [o, 2 o], and any target network has Q'(o) = [4 o, 3 o]."""
    state = make_initial_state(config).replace(params=make_params(1, 2))
    state = state.replace(config=dataclasses.replace(config, **changes))
    return state.replace(targets=make_params(4, 3)) if isinstance(state, dqn.State) else state


def make_batch():
    """Steps that continue, are truncated, terminate and continue. Each has a reward of 1."""
    flags, obs = np.eye(4, dtype=bool)[..., None], np.float32([1, 2, 1, 1]).reshape(4, 1, 1)
    return Batch(
        obs=obs,
        action=np.int32([[0], [1], [0], [1]]),  # Their values are 1, 4, 1 and 2.
        log_prob=None,
        reward=np.ones((4, 1), np.float32),
        terminated=flags[2],
        truncated=flags[1],
        final_obs=np.float32([2, 4, 9, 6]).reshape(4, 1, 1),
        valid=np.ones((4, 1), bool),
    )


@pytest.mark.parametrize(
    ("changes", "batch_changes", "errors"),
    [
        # The online network selects action 1, so the targets are 4, 7, 1 and 10.
        ({"double_q": True}, {}, [3, 3, 0, 8]),
        ({"double_q": False}, {}, [4, 5, 0, 11]),
        ({}, {"final_masks": Masks(np.tile([True, False], (4, 1, 1)))}, [4, 5, 0, 11]),
        ({}, {"step_count": np.int32([[1], [1], [1], [2]])}, [3, 3, 0, 3.5]),
        ({"reward_scale": 2.0}, {}, [4, 4, 1, 9]),
        ({"max_td_error": 4.0}, {}, [3, 3, 0, 4]),
    ],
    ids=["double", "plain", "masked", "n_step", "scaled", "clipped"],
)
def test_the_dqn_loss_matches_reference_values(changes, batch_changes, errors):
    state, batch = make_state(DQN, **changes), make_batch()._replace(**batch_changes)
    loss, _ = jax.jit(dqn.loss)(state.params, state, batch, KEY, jnp.array([0.5]))
    assert loss == pytest.approx(0.5 * np.square(errors).mean())


@pytest.mark.parametrize(("n_steps", "target"), [(1, 4), (2, 4.5), (3, 4.5)])
def test_a_segment_has_n_step_returns_up_to_the_end_of_the_episode(n_steps, target):
    """The first step's target is 1 + 6 / 2, or with the truncated step's, 1 + 7 / 2."""
    state, batch = make_state(DQN, n_steps=n_steps), make_batch()
    loss, _ = jax.jit(dqn.loss)(state.params, state, batch, KEY)
    assert loss == pytest.approx(np.square([target - 1, 3, 0, 8]).mean())


def test_no_gradient_flows_through_the_dqn_target():
    state = make_state(DQN, max_td_error=4.0)
    gradient, _ = jax.jit(jax.grad(dqn.loss, has_aux=True))(state.params, state, make_batch(), KEY)
    bias_gradient = gradient["actor"]["params"]["head"]["bias"]
    np.testing.assert_allclose(bias_gradient, [-2 * (3 + 0) / 4, -2 * (3 + 4) / 4])


def test_the_target_network_is_copied_at_its_interval():
    state, update, is_equal = (
        make_state(DQN, tau=1.0, target_update_interval=2),
        jax.jit(dqn.update),
        [],
    )
    for _ in range(4):
        state, _ = update(state, make_batch(), KEY)
        is_equal.append(jax.tree.all(jax.tree.map(np.array_equal, state.params, state.targets)))
    assert is_equal == [False, True, False, True]


@pytest.mark.parametrize("value", [None, np.float32([[2], [4], [2], [2]])], ids=["new", "stored"])
def test_the_pqn_targets_and_loss_match_reference_values(value):
    state = make_state(PQN, q_lambda=0.25)
    samples = jax.jit(pqn.prepare)(state, make_batch()._replace(value=value))
    # The truncated step has 1 + 8 / 2, and the step before it 1 + (0.25 * 5 + 0.75 * 4) / 2.
    np.testing.assert_allclose(samples.target, [[3.125, 5, 1, 7]])
    loss, _ = jax.jit(pqn.loss)(state.params, state, samples)
    assert loss == pytest.approx((2.125**2 + 1 + 0 + 25) / 4 / 2)


def test_a_dueling_head_adds_centered_advantages_to_the_value():
    config = dataclasses.replace(PQN, network=QNetworkConfig((), dueling=True))
    params = make_params(1, 3)["actor"]
    params["params"]["value_head"] = make_params(10)["actor"]["params"]["head"]
    output = make_initial_state(config).networks.actor.apply(params, (), np.float32([2]))
    np.testing.assert_allclose(output.distribution.values, [18, 22])


def test_epsilon_decays_linearly_to_its_final_value():
    state = make_state(PQN, final_epsilon=0.2, exploration_fraction=0.4)
    epsilons = [q_learning.get_epsilon(state.replace(updates=np.int32(x))) for x in (0, 1, 4, 9)]
    np.testing.assert_allclose(epsilons, [1, 0.8, 0.2, 0.2], rtol=1e-6)


@pytest.mark.parametrize(
    ("allowed", "expected"),
    [(None, [0.15, 0.55, 0.15, 0.15]), ([True, False, True, True], [0.2, 0, 0.6, 0.2])],
)
def test_exploration_is_uniform_over_the_legal_actions(allowed, expected):
    values = np.tile(np.float32([0, 3, 2, 1]), (20_000, 1))
    distribution = EpsilonGreedy(values, allowed and np.tile(allowed, (20_000, 1)), 0.6)
    actions = jax.jit(EpsilonGreedy.sample)(distribution, KEY)
    np.testing.assert_allclose(np.bincount(actions) / 20_000, expected, atol=0.015)
    assert set(np.unique(actions)) == set(np.flatnonzero(expected))


@pytest.mark.parametrize("module", [dqn, pqn], ids=["dqn", "pqn"])
def test_a_custom_torso_optimizer_and_loss_are_used(module):
    def compute_loss(params, *arguments):
        total, metrics = module.loss(params, *arguments)
        return 0 * total + params["actor"]["params"]["torso"]["own"]["bias"].sum(), metrics

    sizes = {"gradient_steps": 2, "warmup_steps": 0, "buffer_steps": 8, "batch_size": 4}
    sizes = sizes if module is dqn else {"epochs": 1, "minibatches": 2}
    components = {"actor_torso": nn.Dense(3), "optimizer": optax.sgd(1.0), "loss": compute_loss}
    config = module.Config(rollout_steps=2, **sizes)
    state, _ = train(wrap(Corridor(3)), config, 1, num_envs=2, **components)
    np.testing.assert_array_equal(state.policy.params["params"]["torso"]["own"]["bias"], [-2] * 3)


@pytest.mark.parametrize("module", [dqn, pqn], ids=["dqn", "pqn"])
def test_continuous_actions_and_a_critic_torso_are_rejected(module):
    with pytest.raises(UserError, match="requires a Discrete action space; this task has a Box"):
        module.init(KEY, Spec((1,), TORQUE, 9), module.Config(), 1)
    with pytest.raises(UserError, match="critic_torso does not apply"):
        module.init(KEY, SPEC, module.Config(), 1, critic_torso=nn.Dense(3))
