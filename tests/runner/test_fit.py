import dataclasses
import gc
import json
import logging
from pathlib import Path

import jax
import numpy as np
import pytest
import yaml
from jax.extend.backend import get_backend
from jax.flatten_util import ravel_pytree

import jaxrl
from jaxrl import UserError
from jaxrl.runner.inference import evaluation
from jaxrl.runner.storage import checkpoints, discovery
from jaxrl.runner.storage.run_directory import RunDirectory
from jaxrl.runner.training import train_step
from jaxrl.runner.training.loop import Loop
from jaxrl.settings.errors import RunError
from tests.runner.conftest import SHORT

OBS = np.random.default_rng(0).normal(size=(20, 3))


def test_the_run_directory_has_the_documented_files_and_metrics(finished_run):
    directory = finished_run.run_dir
    assert {path.name for path in directory.iterdir()} == {
        "config.yaml",
        "metrics.jsonl",
        "summary.json",
        "checkpoints",
        "tensorboard",
        "curve.png",
    }
    assert yaml.safe_load((directory / "config.yaml").read_text())["algo"]["rollout_steps"] == 16
    assert [line["step"] for line in finished_run.metrics] == list(range(512, 10241, 512))
    assert np.all(np.diff([line["seconds"] for line in finished_run.metrics]) > 0)
    assert {
        "policy_loss",
        "value_loss",
        "entropy",
        "kl",
        "clip_fraction",
        "explained_variance",
    } < set(finished_run.metrics[0])
    # All 32 episodes end together, every 30 steps.
    assert [line["episodes"] for line in finished_run.metrics[:4]] == [0, 32, 0, 32]
    assert [line["length_mean"] for line in finished_run.metrics[:2]] == [None, 30]
    summary = json.loads((directory / "summary.json").read_text())
    assert summary == finished_run.summary
    assert summary["steps"] == 10240
    assert (
        summary["wall_seconds"] > summary["compile_seconds"] + 10240 / summary["steps_per_second"]
    )
    assert summary["versions"]["jax"] == jax.__version__


def test_the_best_policy_is_kept_and_scored_on_new_episodes(finished_run):
    scores = {
        line["step"]: line["eval_return_mean"]
        for line in finished_run.metrics
        if "eval_return_mean" in line
    }
    assert len(scores) == 10
    assert finished_run.summary["best_step"] == max(scores, key=scores.get)
    assert finished_run.summary["return_mean"] not in scores.values()


def test_the_best_policy_equals_the_checkpoint_of_best_step(tmp_path, monkeypatch):
    def play_with_known_returns(*arguments):
        (episodes,) = play(*arguments)
        return [episodes._replace(episode_return=np.full(len(episodes.length), next(scores)))]

    play, scores = evaluation.Evaluator.run_episodes, iter([1, 3, 3, 2, 0, 0, 0, 0, 0, 0, 0])
    monkeypatch.setattr(evaluation.Evaluator, "run_episodes", play_with_known_returns)
    result = jaxrl.fit(
        *SHORT, "checkpoint.every=1024", "checkpoint.keep=all", f"run_dir={tmp_path}"
    )
    best_step = result.summary["best_step"]
    assert best_step == 3 * 1024
    best, at_best_step, latest = (
        ravel_pytree(policy.params)[0]
        for policy in (
            result.policy,
            *(jaxrl.load_policy(tmp_path, x) for x in (best_step, "latest")),
        )
    )
    np.testing.assert_array_equal(best, at_best_step)
    assert not np.array_equal(best, latest)


def test_a_moved_run_gives_the_same_actions(finished_run, run_copy):
    policy = jaxrl.load_policy(run_copy)
    assert policy.obs_statistics.mean.shape == (3,)
    assert policy.obs_statistics.count > 0
    np.testing.assert_array_equal(policy(OBS), finished_run.policy(OBS))


@pytest.mark.slow
def test_cartpole_and_pendulum_are_solved(tmp_path):
    assert jaxrl.fit("env=cartpole", f"run_dir={tmp_path}/a").summary["return_mean"] >= 475
    assert jaxrl.fit("env=pendulum", f"run_dir={tmp_path}/b").summary["return_mean"] >= -220


def test_workers_start_from_equal_weights_and_see_different_episodes(tmp_path, monkeypatch):
    states = []
    monkeypatch.setattr(
        Loop, "_finish", lambda loop: states.extend(jax.device_get(loop.trainer.packs))
    )
    jaxrl.fit(*SHORT, "devices=4", f"run_dir={tmp_path}")
    (state,) = states
    for leaf in jax.tree.leaves(state.learner):
        np.testing.assert_array_equal(leaf, np.broadcast_to(leaf[0], leaf.shape))
    assert len(np.unique(state.rollout.obs.reshape(32, 3), axis=0)) == 32
    assert len(np.unique(state.rollout.env.task.last_u)) > 20  # The rest are saturated.


def test_many_chunks_cause_one_trace_fresh_or_resumed(tmp_path, monkeypatch, caplog):
    traces, run_chunk = [], train_step.run_chunk
    monkeypatch.setattr(train_step, "run_chunk", lambda *args: traces.append(1) or run_chunk(*args))
    jaxrl.fit(*SHORT, f"run_dir={tmp_path}")
    compiled = []
    with jax.log_compiles():
        jaxrl.fit(
            f"resume={tmp_path}",
            "total_steps=20480",
            callback=lambda _: compiled.append(caplog.text.count("Compiling jit")),
        )
    assert len(traces) == 2
    assert len(compiled) >= 3
    assert compiled[0] == compiled[-1] > 0


def test_init_from_takes_the_weights_and_not_the_optimiser(finished_run, tmp_path):
    jaxrl.fit(
        *SHORT,
        "seed=5",
        "algo.lr=0",
        "total_steps=512",
        f"init_from={finished_run.run_dir}",
        f"run_dir={tmp_path}",
    )
    policy, source = jaxrl.load_policy(tmp_path), finished_run.policy
    jax.tree.map(np.testing.assert_array_equal, policy.params, source.params)
    assert policy.obs_statistics.count == source.obs_statistics.count + 512
    arrays = checkpoints.read(RunDirectory(tmp_path)).arrays
    assert [x for name, x in arrays.items() if name.endswith(".count")] == [16]


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("algo.network.activation=relu", "need algo.network.activation=tanh"),
        ("algo.network.hidden_sizes=[8]", r"need algo.network.hidden_sizes=\[64,64\]"),
        ("env=cartpole", "other observations, actions"),
    ],
)
def test_init_from_rejects_incompatible_weights(finished_run, tmp_path, override, message):
    with pytest.raises(UserError, match=message):
        jaxrl.fit(*SHORT, override, f"init_from={finished_run.run_dir}", f"run_dir={tmp_path}/new")
    assert not (tmp_path / "new").exists()


def test_a_new_run_never_overwrites_an_old_one(run_copy, tmp_path, monkeypatch):
    with pytest.raises(UserError, match="not empty"):
        jaxrl.fit(*SHORT, f"run_dir={run_copy}")
    monkeypatch.chdir(tmp_path)
    config = RunDirectory(run_copy).read_config()
    assert len({discovery.create_run_directory(None, config) for _ in range(3)}) == 3


def test_run_directory_creation_is_exclusive(run_copy, monkeypatch):
    run = RunDirectory(run_copy)
    before = run.read_config()
    monkeypatch.setattr(discovery, "_create_empty_directory", Path)
    with pytest.raises(UserError, match="File exists"):
        discovery.create_run_directory(str(run_copy), dataclasses.replace(before, seed=1))
    assert run.read_config() == before


def test_two_writers_cannot_share_a_run(run_copy):
    with RunDirectory(run_copy).lock(), pytest.raises(UserError, match="Another process"):
        jaxrl.fit(f"resume={run_copy}")


def test_divergence_stops_the_run_and_saves_the_last_finite_state(tmp_path, monkeypatch):
    update = jaxrl.algos.ppo.update

    def update_with_late_nan(state, batch, *rest):
        return update(
            state,
            batch._replace(log_prob=jax.numpy.where(state.updates < 5, batch.log_prob, np.nan)),
            *rest,
        )

    ppo = jaxrl.algos.ppo
    broken = dataclasses.replace(
        ppo.ALGORITHM, learn=jaxrl.algos.without_replay(update_with_late_nan)
    )
    monkeypatch.setitem(jaxrl.algos.ALGORITHMS, ppo.Config, broken)
    with pytest.raises(RunError, match=r"NaN or infinite by step 3072.*checkpoint is step 2048"):
        jaxrl.fit(*SHORT, f"run_dir={tmp_path}")
    assert np.isfinite(jaxrl.load_policy(tmp_path, "latest")(OBS)).all()


def test_once_jax_has_started_fit_uses_the_devices_that_exist(tmp_path, capfd):
    jax.devices()
    assert len(jaxrl.fit(*SHORT, "devices=8", f"run_dir={tmp_path}").summary["devices"]) <= 4
    assert "For 8, call fit before" in capfd.readouterr().err


def test_a_chunk_donates_its_input_state(tmp_path, monkeypatch):
    advance, donated = Loop._advance, []

    def record_donation(loop):
        before = loop.trainer.packs[0].rollout.obs
        chunk = advance(loop)
        donated.append(before.is_deleted())
        return chunk

    monkeypatch.setattr(Loop, "_advance", record_donation)
    jaxrl.fit(*SHORT, f"run_dir={tmp_path}")
    assert len(donated) >= 10
    assert all(donated)


def test_logging_can_be_silenced(tmp_path, capfd, caplog):
    with caplog.at_level(logging.ERROR, "jaxrl"):
        jaxrl.fit(*SHORT, f"run_dir={tmp_path}")
    assert capfd.readouterr() == ("", "")


def test_executables_of_earlier_runs_are_freed(run_copy):
    def count_executables_after_run():
        jaxrl.fit(f"resume={run_copy}")
        gc.collect()
        return len(get_backend().live_executables())

    assert count_executables_after_run() == count_executables_after_run()
