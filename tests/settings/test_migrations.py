"""A stored run keeps the settings that it was trained with, whatever today's defaults are."""

from pathlib import Path

import jax
import numpy as np
import pytest

from jaxrl import UserError, envs
from jaxrl.runner.storage import checkpoints
from jaxrl.runner.storage.checkpoints import Checkpoint
from jaxrl.runner.storage.run_directory import RunDirectory
from jaxrl.settings import files, migrations

STORED_RUNS = sorted((Path(__file__).parents[1] / "runner" / "stored_runs").iterdir())


@pytest.mark.parametrize("path", STORED_RUNS, ids=lambda path: path.name)
def test_no_setting_of_a_stored_run_comes_from_a_default(path):
    """If this fails, list the new setting in `ADDED_SETTINGS`."""
    stored, config = files.read(path / "config.yaml"), RunDirectory(path).read_config()
    assert migrations.find_missing_keys(stored, config) <= migrations.ADDED_SETTINGS.keys()


def test_a_migration_fills_only_what_is_missing_and_applies(monkeypatch):
    added = {"seed": 7, "algo.lr": 0.5, "algo.gamma": 0.9, "algo.critic.dtype": "float32"}
    monkeypatch.setattr(migrations, "ADDED_SETTINGS", added)
    config = migrations.build_stored_config({"algo": {"name": "ppo", "gamma": 0.25}})
    assert (config.seed, config.algo.lr, config.algo.gamma) == (7, 0.5, 0.25)


@pytest.mark.parametrize("weight", [None, 2.0])
def test_a_stored_tracking_weight_becomes_reward_weights(weight):
    env = {"name": "playground/Go1JoystickFlatTerrain", "tracking_weight": weight}
    expected = weight and {"tracking_lin_vel": 2, "tracking_ang_vel": 2}
    assert migrations.build_stored_config({"env": env}).env.reward_weights == expected


def test_only_added_arrays_may_be_missing_from_a_checkpoint():
    checkpoint = Checkpoint(0, {"rollout.env.task.qpos": np.ones(2)}, {})
    template = {"qpos": np.empty(2), "time": np.empty(2)}
    filled = checkpoint.fill("rollout", {"env": {"task": template}})["env"]["task"]
    np.testing.assert_equal(filled, {"qpos": [1, 1], "time": [0, 0]})
    with pytest.raises(UserError, match=r"at rollout\.env\.task\.qvel"):
        checkpoint.fill("rollout", {"env": {"task": {"qvel": np.empty(2)}}})


def test_a_renamed_array_loads_from_its_stored_key():
    checkpoint = checkpoints.read(RunDirectory(STORED_RUNS[0].with_name("format_1_junction")))
    keys = jax.random.split(jax.random.key(0), 4)
    template, _ = jax.eval_shape(jax.vmap(envs.make("traffic_junction").reset), keys)
    cars = checkpoint.fill("rollout", {"env": template})["env"].task.cars
    assert cars.route_index.any()
    np.testing.assert_array_equal(
        cars.route_index, checkpoint.arrays["rollout.env.task.cars.place"]
    )


def test_a_custom_state_may_use_the_stored_key_of_a_renamed_array():
    checkpoint = Checkpoint(0, {"rollout.env.task.cars.place": np.ones(2)}, {})
    filled = checkpoint.fill("rollout", {"env": {"task": {"cars": {"place": np.empty(2)}}}})
    assert filled["env"]["task"]["cars"]["place"].tolist() == [1, 1]
