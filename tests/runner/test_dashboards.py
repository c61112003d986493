"""A run's metrics, as TensorBoard's and Weights & Biases' readers parse them."""

import json

import jax.numpy as jnp
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from wandb.proto.wandb_internal_pb2 import Record

import jaxrl
from jaxrl.evaluate import evaluate
from jaxrl.plot import plot
from tests.runner.conftest import SHORT
from tests.runner.test_custom_tasks import SMALL, Homing
from tests.runner.test_resume import delete_later_steps


def assert_tensorboard_shows(result):
    events = EventAccumulator(str(result.run_dir / "tensorboard")).Reload()
    for name in ("return_mean", "value_loss", "eval_return_mean"):
        expected = [line for line in result.metrics if line.get(name) is not None]
        points = events.Scalars(name)
        assert [point.step for point in points] == [line["step"] for line in expected]
        assert [point.value for point in points] == pytest.approx([line[name] for line in expected])


def test_tensorboard_shows_the_metrics(finished_run):
    assert_tensorboard_shows(finished_run)


def test_tensorboard_shows_one_curve_after_sigkill_and_resume(run_copy):
    delete_later_steps(run_copy, 2560)
    assert_tensorboard_shows(jaxrl.fit(f"resume={run_copy}", "total_steps=5120"))


def read_wandb_records(path):
    """The records of an offline run, whose file is in the format of LevelDB's log."""
    data, position, pending = path.read_bytes(), 7, b""
    while position < len(data):
        if (left := -position % 32768) and left < 7:
            position += left
        length = int.from_bytes(data[position + 4 : position + 6], "little")
        kind = data[position + 6]
        pending += data[position + 7 : position + 7 + length]
        position += 7 + length
        if kind in (1, 4):  # A whole record, or the last piece of one.
            yield Record.FromString(pending)
            pending = b""


@pytest.mark.slow
def test_a_resumed_run_continues_its_weights_and_biases_curve(tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for kind in ("CONFIG", "CACHE", "DATA"):
        monkeypatch.setenv(f"WANDB_{kind}_DIR", str(tmp_path))
    run = tmp_path / "run"
    jaxrl.fit(
        *SHORT,
        "log.wandb=true",
        "log.wandb_project=2027 trials",
        "log.tensorboard=false",
        f"run_dir={run}",
    )
    result = jaxrl.fit(f"resume={run}", "total_steps=15360")

    files = sorted(run.glob("wandb/offline-run-*/*.wandb"))
    records = [record for path in files for record in read_wandb_records(path)]
    runs = {(x.run.project, x.run.run_id) for x in records if x.HasField("run")}
    assert runs == {("2027 trials", (run / "wandb_id.txt").read_text())}
    rows = [
        {item.key or item.nested_key[0]: json.loads(item.value_json) for item in x.history.item}
        for x in records
        if x.HasField("history")
    ]
    expected = [(line["step"], line["value_loss"]) for line in result.metrics]
    assert [(row["_step"], row["value_loss"]) for row in rows] == expected
    assert not (run / "tensorboard").exists()


class HomingWithMetrics(Homing):
    def reset(self, key):
        state, timestep = super().reset(key)
        return state, timestep.replace(measures={"reward/tracking": jnp.float32(0)})

    def step(self, key, state, action):
        state, timestep = super().step(key, state, action)
        return state, timestep.replace(measures={"reward/tracking": jnp.float32(0.25)})


@pytest.mark.usefixtures("quick_compilation")
def test_an_episode_metric_with_a_slash_reaches_every_output(tmp_path, capsys):
    env, name = f"env={__name__}:HomingWithMetrics", "eval_reward/tracking"
    result = jaxrl.fit(
        *SMALL, env, "log.tensorboard=true", "total_steps=512", f"run_dir={tmp_path}"
    )
    assert result.summary["reward/tracking"] == 0.25
    assert [record[name] for record in result.metrics] == [0.25, 0.25]
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    assert [point.value for point in events.Scalars(name)] == [0.25, 0.25]
    evaluate([str(tmp_path), env, "episodes=2"])
    assert json.loads(capsys.readouterr().out)["reward/tracking"] == 0.25
    plot([str(tmp_path), f"metric={name}", f"file={tmp_path}/tracking.png"])
    assert (tmp_path / "tracking.png").exists()
    (axes,) = jaxrl.viz.plot(tmp_path, metric=name).axes
    assert set(axes.lines[0].get_ydata()) == {0.25}
