"""A run's best policy, summary and metrics describe that run as it is now."""

import shutil

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from jaxrl import UserError
from jaxrl.envs import Box, Spec, TimeStep
from jaxrl.runner.inference.evaluation import EpisodeResult
from jaxrl.runner.inference.selection import is_at_least_as_good
from jaxrl.runner.reporting import metrics, plotting
from jaxrl.settings.errors import Diverged

pytestmark = pytest.mark.usefixtures("quick_compilation")
TINY = "num_envs=8", "devices=1", "algo.rollout_steps=4", "algo.network.hidden_sizes=[]"


class ConstantReward:
    """Two steps, each worth `reward`. With `nan_probability`, an episode's second is NaN."""

    spec = Spec((1,), Box.unit(1), 2)

    def __init__(self, reward, nan_probability=0.0):
        self.reward, self.nan_probability = reward, nan_probability

    def reset(self, key):
        return jnp.int32(0), TimeStep.first(jnp.zeros(1))

    def step(self, key, step_count, action):
        is_nan = (step_count == 1) & jax.random.bernoulli(key, self.nan_probability)
        reward = jnp.where(is_nan, jnp.nan, jnp.float32(self.reward))
        return step_count + 1, TimeStep(jnp.zeros(1), reward, jnp.array(False))


def make_result(returns, diverged):
    return EpisodeResult(np.array(returns, float), None, np.array(diverged, float), {})


@pytest.mark.parametrize(
    ("better", "worse"),
    [
        (([-90, -90], [0, 0]), ([-15, -15], [1, 1])),  # Equal to the lowest return, yet better.
        (([-80, -100], [0, 0]), ([-85, -1], [0, 1])),  # -90 against -92.5.
        # A rare divergence.
        (([900, 900, 900, 5], [0, 0, 0, 1]), ([10, 20, 30, 40], [0, 0, 0, 0])),
        (([2, 2], [0, 0]), ([1, 2], [0, 0])),
    ],
)
def test_divergence_never_improves_a_policys_rank(better, worse):
    better, worse = make_result(*better), make_result(*worse)
    assert is_at_least_as_good(better, worse)
    assert not is_at_least_as_good(worse, better)
    assert is_at_least_as_good(worse, worse)


def test_the_last_line_counts_diverged_episodes(tmp_path, capfd):
    env = ConstantReward(-1, nan_probability=0.5)
    summary = jaxrl.fit(*TINY, "total_steps=32", f"run_dir={tmp_path}", env=env).summary
    assert 0 < summary["diverged_episodes"] < 32
    assert f"{summary['diverged_episodes']} of the 32 episodes diverged" in capfd.readouterr().err


def test_a_run_in_which_every_episode_diverges_fails(tmp_path):
    with pytest.raises(Diverged, match="Every evaluation episode diverged"):
        jaxrl.fit(*TINY, "total_steps=32", f"run_dir={tmp_path}", env=ConstantReward(-1, 1.0))
    assert not (tmp_path / "summary.json").exists()
    assert (tmp_path / "checkpoints" / "32").exists()


def test_after_a_reward_edit_the_best_policy_is_scored_again(tmp_path):
    jaxrl.fit(*TINY, "total_steps=32", f"run_dir={tmp_path}", env=ConstantReward(5))
    summary = jaxrl.fit(f"resume={tmp_path}", "total_steps=64", env=ConstantReward(-5)).summary
    assert (summary["best_step"], summary["return_mean"]) == (64, -10)


def test_a_finished_run_that_is_extended_and_stopped_has_no_summary(run_copy):
    def fail(info):
        raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        jaxrl.fit(f"resume={run_copy}", "total_steps=20480", callback=fail)
    assert not (run_copy / "summary.json").exists()


def test_resuming_without_checkpoints_keeps_the_metrics_and_says_so(run_copy, capfd):
    shutil.rmtree(run_copy / "checkpoints")
    (run_copy / "summary.json").unlink()
    (run_copy / "metrics.1.set-aside").write_text("older")
    before = (run_copy / "metrics.jsonl").read_bytes()
    jaxrl.fit(f"resume={run_copy}", "total_steps=512")
    assert (run_copy / "metrics.1.set-aside").read_text() == "older"
    assert (run_copy / "metrics.2.set-aside").read_bytes() == before
    assert "training restarts at step 0" in capfd.readouterr().err


@pytest.mark.parametrize("name", ["losses/kl", "episodes/mine", "left/side/loss"])
def test_a_metric_of_any_name_is_averaged(name):
    totals = {"ended": 1, "total_return": 3, "total_length": 5, "diverged": 0}
    history = {f"episodes/{key}": np.full((2, 2), value) for key, value in totals.items()}
    first, second = metrics.split_by_update(history | {name: np.array([[1, 2], [1, 2]])})
    assert metrics.build_record(metrics.accumulate(first, second)) == {
        **{"return_mean": 3, "length_mean": 5, "episodes": 4, "diverged_episodes": 0},
        name: 1.5,
    }


@pytest.mark.parametrize("name", ["step", "updates", "return_mean", "eval_return_mean"])
def test_a_reserved_metric_name_is_rejected(name):
    with pytest.raises(UserError, match=f"'{name}', which is a reserved name"):
        next(metrics.split_by_update({name: np.zeros((1, 1))}))


def test_a_single_early_failure_is_averaged_with_recent_episodes():
    averages = plotting.average_recent_episodes([10, 500, 15, 500], [2, 96, 1, 96], window=96)
    assert averages == [10, 500, (96 * 500 + 15) / 97, 500]
