"""Action spaces, and the distribution over a composite one."""

import dataclasses
import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats

from jaxrl import UserError
from jaxrl.algos import maddpg, ppo
from jaxrl.envs import Box, Discrete, Spec, TimeStep, wrap
from jaxrl.envs.actions import Component, Composite
from jaxrl.ops.distributions import Categorical, Gaussian
from jaxrl.ops.factored import Factored
from tests.tasks import step_of, train

MIXED = Composite(
    (
        Component(("gears",), (2,), (5, 0), (7, 1), is_discrete=True),
        Component(("torque",), (1,), (0.0,), (4.0,), is_discrete=False),
    )
)


class MixedBandit:
    """The best action has gears [6, 1] and a torque of 3."""

    spec = Spec((1,), MIXED, 1)

    def reset(self, key):
        return (), TimeStep.first(jnp.zeros(1))

    def step(self, key, state, action):
        matches = (action["gears"] == jnp.array([6, 1])).sum(dtype=jnp.float32)
        return (), step_of([0], matches - (action["torque"][0] - 3) ** 2, True)


@pytest.mark.parametrize(
    ("low", "high", "message"),
    [
        ((0, 1), (1, -1), "low <= high; got low=1 and high=-1 at index 1"),
        ((-np.inf,), (1,), "no finite bounds"),
        ((np.nan,), (1,), "no finite bounds"),
        ((0,), (np.finfo(np.float32).max,), "no finite bounds"),
        ((0, 0), (1,), r"got \(2,\) and \(1,\)"),
    ],
)
def test_invalid_box_bounds_are_rejected(low, high, message):
    with pytest.raises(UserError, match=message):
        Box(low, high)


@pytest.mark.parametrize(
    "space", [Box(np.float32([-1, 0]), jnp.ones(2)), Discrete(np.int64(3), start=-1), MIXED]
)
def test_a_spec_round_trips_through_json(space):
    spec = Spec((1,), space, 5)
    assert {Spec.from_json(json.loads(json.dumps(spec.to_json())))} == {spec}


def test_float32_actions_stay_inside_float64_bounds():
    actions = Box((-0.1, -0.1), (0.1, 0.1)).from_policy(jnp.array([-9.0, 9.0]))
    assert all(0.0999999 < abs(x) <= 0.1 for x in actions.tolist())


def test_a_composite_sample_maps_to_the_expected_action():
    sample = jnp.array([0.5, 1, 2])  # The torque, the entry with 2 choices, and that with 3.
    action = jax.tree.map(lambda x: x.tolist(), MIXED.from_policy(sample))
    assert action == {"gears": [7, 1], "torque": [3.0]}
    assert MIXED.as_vector(sample).tolist() == [0.5, 0, 1, 0, 0, 1]


def test_a_factored_distribution_sums_over_its_factors():
    probabilities = np.array([[0.25, 0.75], [0.9, 0.1]]), np.array([[0.2, 0.3, 0.5]])
    choices = tuple(Categorical(jnp.log(x)) for x in probabilities)
    distribution = Factored(Gaussian(jnp.ones(1), jnp.zeros(1)), choices)
    log_prob = scipy.stats.norm.logpdf(0.5, 1) + np.log(0.25 * 0.1 * 0.3)
    entropy = scipy.stats.norm.entropy() - sum((x * np.log(x)).sum() for x in probabilities)
    assert distribution.log_prob(jnp.array([0.5, 0, 1, 1])) == pytest.approx(log_prob, rel=1e-5)
    assert distribution.entropy() == pytest.approx(entropy, rel=1e-5)
    assert distribution.mode().tolist() == [1, 1, 0, 2]


@pytest.mark.parametrize(
    "config", [ppo.Config(), maddpg.Config(warmup_steps=1, buffer_steps=4096, gradient_steps=8)]
)
@pytest.mark.usefixtures("quick_compilation", "strict_shapes")
def test_algorithms_learn_the_optimal_composite_action(config):
    config = dataclasses.replace(config, rollout_steps=4, lr=3e-3)
    policy = train(wrap(MixedBandit()), config, 80)[0].policy
    action = policy.export().call(np.zeros((1, 1), np.float32))
    assert action["gears"].tolist() == [[6, 1]]
    assert action["torque"].item() == pytest.approx(3, abs=0.3)
