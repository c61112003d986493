"""Single updates of A2C, and of A3C and ACKTR, which share its loss."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.flatten_util import ravel_pytree

from jaxrl.algos import a2c, a3c, acktr
from jaxrl.envs import Masks, wrap
from jaxrl.settings.network import NetworkConfig
from tests.tasks import (
    TORQUE,
    Corridor,
    Cue,
    Signpost,
    Team,
    Unstable,
    collect,
    get_module,
    train,
    values,
)

pytestmark = pytest.mark.usefixtures("strict_shapes")
KEY = jax.random.key(1)
SMALL = NetworkConfig((8,))
LSTM = NetworkConfig((8,), memory="lstm", memory_size=4)
UNNORMALIZED = {"normalize_obs": False, "normalize_returns": False, "lr_schedule": "constant"}


def collect_batch(env, state, num_envs=8, steps=6):
    collect_once = jax.jit(lambda state: collect(env, state, KEY, num_envs, steps)[1])
    return jax.device_get(collect_once(state))


def flatten(tree):
    return np.concatenate([np.ravel(np.asarray(x, float)) for x in jax.tree.leaves(tree)])


def init_state(spec, config, total_updates=1):
    return jax.jit(lambda: get_module(config).init(KEY, spec, config, total_updates))()


def with_constant_outputs(state, value):
    """Both actions have p = 1/2."""
    params = optax.tree.zeros_like(state.params)
    params["critic"]["params"]["head"]["bias"] += value
    return state.replace(params=params)


@pytest.mark.parametrize(
    ("steps", "max_steps", "targets"),
    [
        (2, 9, [1 + 0.5 + 0.25 * 8, 1 + 0.5 * 8]),  # Two steps, then the critic's 8.
        (4, 9, [1.75, 1.5, 1, 1 + 0.5 * 8]),  # A whole episode, and the start of the next.
        (3, 2, [1 + 0.5 + 0.25 * 8, 1 + 0.5 * 8, 1 + 0.5 * 8]),  # A time limit after two.
    ],
)
def test_returns_and_loss_match_reference_values(steps, max_steps, targets):
    env, config = wrap(Corridor(3, max_steps)), a2c.Config(gamma=0.5, entropy_weight=0.1)
    state = with_constant_outputs(init_state(env.spec, config, 1), 8.0)
    total, terms = jax.jit(a2c.loss)(state.params, state, collect_batch(env, state, 1, steps))
    np.testing.assert_allclose(terms.target[:, 0], targets, rtol=1e-6)
    errors = np.array(targets) - 8
    expected = np.log(2) * errors.mean() + 0.5 * np.mean(errors**2) - 0.1 * np.log(2)
    assert total == pytest.approx(expected, rel=1e-5)


def test_popart_preserves_values_when_the_return_std_grows():
    env, config = wrap(Corridor(100)), a2c.Config(lr=0.0, normalize_obs=False, network=SMALL)
    state = init_state(env.spec, config, 1)
    after, _ = jax.jit(a2c.update)(state, collect_batch(env, state, steps=30), KEY)
    assert after.return_statistics.std > 5
    np.testing.assert_allclose(values(after, [[0], [3]]), values(state, [[0], [3]]), atol=1e-4)


def test_only_the_value_loss_trains_the_critic():
    env = wrap(Cue())
    state = init_state(env.spec, a2c.Config(value_weight=0.0, network=SMALL), 1)
    gradient, _ = jax.jit(jax.grad(a2c.loss, has_aux=True))(
        state.params, state, collect_batch(env, state)
    )
    assert flatten(gradient["actor"]).any()
    assert not flatten(gradient["critic"]).any()


@pytest.mark.parametrize(
    ("initial", "minimum", "weights"),
    [
        (0.01, 0.001, [0.01, 0.005, 0.001]),
        (0.01, None, [0.01, 0.01, 0.01]),
        (0.0, 0.001, [0, 0, 0]),
    ],
)
def test_the_entropy_weight_decays_to_its_minimum(initial, minimum, weights):
    config = a3c.Config(entropy_weight=initial, min_entropy_weight=minimum, network=SMALL)
    state = init_state(Cue().spec, config, 100)
    actual = [state.replace(updates=jnp.int32(n)).entropy_weight for n in (0, 50, 95)]
    np.testing.assert_allclose(actual, weights, rtol=1e-6)


@pytest.mark.parametrize(("task", "network"), [(Cue(actions=TORQUE), SMALL), (Cue(2), LSTM)])
def test_a3c_with_one_worker_equals_a2c(task, network):
    shared = {"lr": 0.01, "min_entropy_weight": 1e-4, "network": network}
    single, _ = train(wrap(task), a3c.Config(num_workers=1, **shared), 20)
    synchronous, _ = train(wrap(task), a2c.Config(**shared), 20)
    np.testing.assert_allclose(flatten(single.weights), flatten(synchronous.weights), atol=1e-5)


def test_a3c_matches_sequential_updates_of_a_shared_rmsprop():
    env, workers = wrap(Cue(actions=TORQUE)), 4
    config = a3c.Config(
        num_workers=workers, lr=0.02, max_grad_norm=0.7, network=SMALL, **UNNORMALIZED
    )
    state = init_state(env.spec, config, 10)
    unflatten = ravel_pytree(state.params)[1]
    differentiate = jax.jit(jax.grad(a3c.loss, has_aux=True))
    shared, mean_square, update = flatten(state.params), 0.0, jax.jit(a3c.update)
    collect_once = jax.jit(lambda state: collect(env, state, KEY, 8, 6)[1])
    worker_copies, staleness = [shared] * workers, []
    for _ in range(3):
        batch, drifts = jax.device_get(collect_once(state)), []
        for worker in range(workers):
            shard = jax.tree.map(lambda x, worker=worker: x[worker], batch.split(workers))
            worker_params = unflatten(worker_copies[worker].astype(np.float32))
            _, acted, _ = state.networks.apply(worker_params, shard.carry, shard.obs)
            np.testing.assert_allclose(acted.log_prob(shard.action), shard.log_prob, atol=1e-3)
            gradient = flatten(differentiate(worker_params, state, shard)[0])
            gradient *= min(1, 0.7 / np.linalg.norm(gradient))
            mean_square = 0.99 * mean_square + 0.01 * gradient**2
            drifts.append(np.linalg.norm(shared - worker_copies[worker]))
            shared = worker_copies[worker] = shared - 0.02 * gradient / (
                np.sqrt(mean_square) + 1e-5
            )
        state, metrics = update(state, batch, KEY)
        np.testing.assert_allclose(flatten(state.params), shared, atol=1e-4)
        assert metrics["weight_drift"] == pytest.approx(np.mean(drifts), rel=1e-3)
        assert metrics["weight_drift"] > 0.1
        staleness.append(metrics["staleness"])
    assert staleness == [(0 + 1 + 2 + 3) / 4, workers - 1, workers - 1]


def test_a3cs_workers_start_from_weights_given_after_init():
    env = wrap(Cue())
    state = with_constant_outputs(init_state(env.spec, a3c.Config(network=SMALL), 1), 0.0)
    np.testing.assert_allclose(collect_batch(env, state).log_prob, np.log(0.5), rtol=1e-6)


def test_each_device_acts_with_local_workers():
    env = wrap(Cue())
    state, _ = train(env, a3c.Config(lr=0.003, network=SMALL), 3)
    obs = jnp.ones((8, 1))

    def probability_of_zero(obs, axis_name=None):
        _, (action, log_prob, *_) = a3c.act(state, ((), ()), obs, Masks(), KEY, axis_name)
        return jnp.where(action == 0, jnp.exp(log_prob), 1 - jnp.exp(log_prob))

    single = probability_of_zero(obs)
    sharded = jax.pmap(lambda obs: probability_of_zero(obs, "d"), "d")(obs.reshape(4, 2, 1))
    assert len(np.unique(single)) == 8
    np.testing.assert_allclose(sharded.ravel(), single, atol=1e-6)


@pytest.mark.parametrize(
    ("config", "task"),
    [
        (a2c.Config(network=SMALL), Unstable(np.nan)),
        (a3c.Config(network=LSTM), Team()),
        (a3c.Config(network=SMALL), Signpost()),
        (acktr.Config(network=SMALL, refresh_every=1, damping=0.1), Unstable(np.nan)),
    ],
    ids=lambda x: getattr(x, "name", type(x).__name__),
)
def test_one_and_four_devices_take_the_same_step(config, task, monkeypatch):
    algorithm, env = get_module(config), wrap(task)
    state = init_state(env.spec, config)
    batch = collect_batch(env, state)
    # RMSprop would hide a wrong scale, and each device draws other noise for ACKTR's values.
    monkeypatch.setattr(a2c, "make_optimizer", lambda *_: optax.scale(-0.1))
    factors = acktr.fisher_factors
    monkeypatch.setattr(
        acktr, "fisher_factors", lambda s, b, x, axis: factors(s, b, x * 0 + 1, axis)
    )

    def update(batch, axis_name=None):
        after, metrics = algorithm.update(state, batch, KEY, axis_name)
        return (after.weights, metrics), after

    single, after = jax.jit(update)(batch)
    assert jax.tree.map(jax.typeof, after) == jax.tree.map(jax.typeof, state)
    sharded, replicas = jax.pmap(lambda batch: update(batch, "d"), "d")(batch.split(4))
    assert np.abs(flatten(single[0]["params"]) - flatten(state.params)).max() > 1e-3
    for leaf in map(np.asarray, jax.tree.leaves(replicas)):
        np.testing.assert_array_equal(leaf, np.broadcast_to(leaf[0], leaf.shape))
    replica = jax.tree.map(lambda x: np.asarray(x)[0], sharded)
    np.testing.assert_allclose(flatten(replica), flatten(single), rtol=1e-4, atol=1e-5)
