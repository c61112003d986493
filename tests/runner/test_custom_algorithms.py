"""A user's algorithm gets seeds, grids, checkpoints, evaluation and plots, under its own name."""

import dataclasses
import json
import subprocess
import sys
from pathlib import Path

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from examples import rnd
from jaxrl import UserError
from jaxrl.algos import maddpg, ppo, setting
from jaxrl.runner.configuration import composition
from jaxrl.runner.storage.run_directory import RunDirectory
from tests.conftest import compiling_quickly
from tests.runner.conftest import SHORT

pytestmark = pytest.mark.usefixtures("quick_compilation")
RND = "algo=examples.rnd:ppo_rnd"
ROOT = Path(__file__).parents[2]


def compose(*overrides, algorithm=None):
    values = composition.parse(overrides) | ({"algo": "own"} if algorithm else {})
    (settings,) = (
        composition.build_request(values, {"algo": algorithm}).resolve_configs("cpu").values()
    )
    return settings


@pytest.fixture(scope="module")
def rnd_run(tmp_path_factory):
    with compiling_quickly():
        return jaxrl.fit(*SHORT, RND, f"run_dir={tmp_path_factory.mktemp('rnd')}")


def test_a_custom_algorithm_trains_its_extra_network_and_logs_its_metrics(rnd_run):
    losses = [row["predictor_loss"] for row in rnd_run.metrics]
    assert losses[-1] < losses[0] / 5
    assert (rnd_run.config.algo.name, rnd_run.config.algo.embedding_size) == ("ppo_rnd", 64)


def test_a_custom_algorithm_resumes_exactly_and_must_be_passed_again(rnd_run, tmp_path):
    stopped = jaxrl.fit(*SHORT, f"run_dir={tmp_path}", algo=rnd.ppo_rnd, callback=lambda _: True)
    assert stopped.summary["steps"] < rnd_run.summary["steps"]
    with pytest.raises(UserError, match="argument algo="):
        jaxrl.fit(f"resume={tmp_path}")
    with pytest.raises(UserError, match=r"algo\.bonus_weight cannot change"):
        jaxrl.fit(f"resume={tmp_path}", RND, "algo.bonus_weight=2")
    with pytest.raises(UserError, match="algo cannot change: the run has ppo_rnd"):
        jaxrl.fit(f"resume={tmp_path}", algo=dataclasses.replace(rnd.ppo_rnd, name="other"))
    jaxrl.fit(f"resume={tmp_path}", RND)
    policies = (
        jaxrl.load_policy(x, "latest", algo=rnd.ppo_rnd) for x in (tmp_path, rnd_run.run_dir)
    )
    chex.assert_trees_all_equal(*policies)


def test_reading_a_custom_algorithms_run_imports_nothing(rnd_run, tmp_path):
    def run_command(*arguments):
        return subprocess.run(
            [sys.executable, *arguments], capture_output=True, text=True, cwd=ROOT
        )

    script = f"""
import sys, jaxrl.viz
from matplotlib.text import Text
figure = jaxrl.viz.plot({str(rnd_run.run_dir)!r})
print("examples.rnd" in sys.modules, any("ppo_rnd" in x.get_text() for x in figure.findobj(Text)))
"""
    assert run_command("-c", script).stdout == "False True\n"
    evaluate = "-m", "jaxrl.evaluate", rnd_run.run_dir, "episodes=2"
    assert RND in run_command(*evaluate).stderr
    assert json.loads(run_command(*evaluate, RND).stdout)["episodes"] == 2
    with pytest.raises(UserError, match=RND):
        compose(f"config={rnd_run.run_dir}/config.yaml")
    repeated = compose(f"config={rnd_run.run_dir}/config.yaml", RND)
    assert repeated == rnd_run.config


def test_custom_float_settings_sweep_in_one_program(finished_run, tmp_path):
    result = jaxrl.fit(*SHORT, RND, "algo.bonus_weight=0,50", f"run_dir={tmp_path}")
    assert [x.config.algo.bonus_weight for x in result.members] == [0, 50]
    without_bonus, with_bonus = (x.metrics[0] for x in result.members)
    assert without_bonus["predictor_loss"] == pytest.approx(with_bonus["predictor_loss"])
    assert without_bonus["value_loss"] != with_bonus["value_loss"]
    assert len(RunDirectory(tmp_path).read_config().members) == 2


def test_init_from_takes_a_built_in_runs_weights_but_not_the_reverse(
    finished_run, rnd_run, tmp_path
):
    frozen = "algo.lr=0", "total_steps=512", f"init_from={finished_run.run_dir}"
    result = jaxrl.fit(*SHORT, RND, *frozen, f"run_dir={tmp_path}")
    chex.assert_trees_all_equal(result.policy.params, finished_run.policy.params)
    with pytest.raises(UserError, match="has the custom algorithm ppo_rnd"):
        jaxrl.fit(*SHORT, f"init_from={rnd_run.run_dir}")
    with pytest.raises(UserError, match=r"need algo\.embedding_size=64"):
        jaxrl.fit(*SHORT, RND, "algo.embedding_size=8", f"init_from={rnd_run.run_dir}")


def test_a_custom_replay_pytree_is_checkpointed_with_a_host_environment(tmp_path):
    def count_steps(state, replay, batch, key, axis_name):
        return state, replay + len(batch.reward), {"step_count": replay[0]}

    algorithm = dataclasses.replace(
        ppo.ALGORITHM,
        name="counter",
        init_replay=lambda state, envs, axis_name: jnp.zeros(len(envs.obs)),
        learn=count_steps,
    )
    settings = "env=gym/CartPole-v1", "preset=none", "num_envs=4", "eval.episodes=1"
    jaxrl.fit(*settings, "total_steps=256", f"run_dir={tmp_path}", algo=algorithm)
    result = jaxrl.fit(f"resume={tmp_path}", "total_steps=512", algo=algorithm)
    assert [row["step_count"] for row in result.metrics] == [0, 32, 64, 96]


def test_the_base_presets_apply_except_to_declared_settings():
    @dataclasses.dataclass(frozen=True, kw_only=True)
    class Config(maddpg.Config):
        lr: float = 0.125
        depth: "int" = setting(3, "", low=1)

    algorithm = dataclasses.replace(maddpg.ALGORITHM, name="deep", config_type=Config)
    custom = compose("env=pendulum", "algo.depth=4", algorithm=algorithm)
    expected = dataclasses.asdict(compose("env=pendulum", "algo=maddpg").algo)
    assert dataclasses.asdict(custom.algo) == expected | {"name": "deep", "lr": 0.125, "depth": 4}
    assert np.float32(0.125) in jax.tree.leaves(Config())
    with pytest.raises(UserError, match=r"algo\.depth must be at least 1"):
        compose("algo.depth=0", algorithm=algorithm)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"name": "td3"}, "needs a new name"),
        ({"name": "a/b"}, "name of one word"),
        ({"config_type": dict}, "subclass of a built-in algorithm's Config"),
        ({"config_type": type("Config", (ppo.Config,), {})}, "needs @dataclass"),
        ({"init": lambda *_, **__: {}}, r"must return a jaxrl\.algos\.Learner"),
        ({"learn": lambda *_: 1 / 0}, r"line \d+ of .*test_custom_algorithms.py. ZeroDivision"),
    ],
)
def test_an_invalid_algorithm_is_rejected_before_anything_is_written(changes, message, tmp_path):
    with pytest.raises(UserError, match=message):
        jaxrl.fit(*SHORT, f"run_dir={tmp_path}", algo=dataclasses.replace(rnd.ppo_rnd, **changes))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("algo=examples.rnd:learn", r"must be a jaxrl\.algos\.Algorithm; got a function"),
        ("algo=examples.rnd:missing", "Cannot load algo="),
        ("custom_algo=examples.rnd:ppo_rnd", f"Use {RND}"),
    ],
)
def test_an_invalid_algorithm_name_is_rejected(override, message):
    with pytest.raises(UserError, match=message):
        compose(override)
