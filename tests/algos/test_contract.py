"""What the runner assumes of every `Algorithm`."""

import functools
import operator

import chex
import jax
import numpy as np
import pytest

from examples import rnd
from jaxrl.algos import Learner, get_algorithm, rollout
from jaxrl.envs import wrap
from jaxrl.networks import Policy
from jaxrl.runner.configuration import composition
from jaxrl.settings.algorithms import VARIANTS
from tests.tasks import CHOICE, TORQUE, Cue, Team

pytestmark = pytest.mark.usefixtures("quick_compilation", "strict_shapes")
DEVICE_COUNT, ENVS_PER_DEVICE = 2, 4


def make_config(name):
    values = {"algo": name, "preset": "none", "algo.rollout_steps": 4}
    if name == "flashsac":
        values |= {"algo.network.blocks": 0, "algo.critic.blocks": 0, "algo.critic.width": 4}
    else:
        values |= {"algo.network.hidden_sizes": [4], "algo.network.memory_size": 4}
    if name not in VARIANTS:
        return composition.compose(values, "cpu", rnd.ppo_rnd.run_config_type).algo
    if VARIANTS[name].config_type.buffer_steps:
        values |= {"algo.buffer_steps": 64, "algo.warmup_steps": 0, "algo.batch_size": 8}
    return composition.compose(values, "cpu").algo


@pytest.mark.parametrize("name", [*VARIANTS, "examples.rnd:ppo_rnd"])
def test_an_update_preserves_types_and_keeps_replicas_equal(name):
    task = Cue(delay=1, actions=TORQUE if name == "flashsac" else CHOICE)
    config, env = make_config(name), wrap(Team() if name.startswith("ma") else task)
    algorithm = get_algorithm(config)

    def run_update(key):
        state = algorithm.init(jax.random.key(0), env.spec, config, 10, None)
        carry = algorithm.initial_carry(state, ENVS_PER_DEVICE)
        envs = rollout.init(env, key, ENVS_PER_DEVICE, carry)
        replay = algorithm.init_replay(state, envs, "devices")
        act = functools.partial(algorithm.act, state, axis_name="devices")
        _, batch, _ = rollout.collect(env, act, envs, key, config.rollout_steps)
        *learned, metrics = algorithm.learn(state, replay, batch, key, "devices")
        return [state, replay], learned, metrics

    keys = jax.random.split(jax.random.key(1), DEVICE_COUNT)
    before, after, metrics = jax.device_get(jax.pmap(run_update, "devices")(keys))
    chex.assert_trees_all_equal_shapes_and_dtypes(before, after)
    chex.assert_tree_all_finite((after[0], metrics))
    assert {x.shape for x in metrics.values()} == {(DEVICE_COUNT,)}
    first, second = (jax.tree.map(lambda x, n=n: x[n], after[0]) for n in range(DEVICE_COUNT))
    chex.assert_trees_all_equal(first, second)
    assert isinstance(first, Learner)
    assert isinstance(first.policy, Policy)
    assert first.updates == 1
    changes = jax.tree.map(np.subtract, before[0].policy.params, after[0].policy.params)
    assert any(map(np.any, jax.tree.leaves(changes)))
    assert all(np.ndim(x) > 1 for x in jax.tree.leaves(after[1]))  # Each has an axis to shard.
    state = {"learner": after[0], "replay": after[1]}
    for path in algorithm.counters:
        root, _, field = path.partition(".")
        assert len(np.unique(operator.attrgetter(field)(state[root]))) == 1
