import json
import shutil
from pathlib import Path

import jax
import numpy as np
import orbax.checkpoint as ocp
import pytest

import jaxrl
from jaxrl import UserError
from jaxrl.runner.storage import checkpoints
from jaxrl.runner.storage.run_directory import RunDirectory
from jaxrl.settings.errors import RunError
from tests.runner.conftest import SHORT


def assert_same_run(first, second):
    runs = RunDirectory(first), RunDirectory(second)
    np.testing.assert_equal(*(checkpoints.read(run).arrays for run in runs))
    lines = [[{**line, "seconds": None} for line in run.read_metrics()] for run in runs]
    assert lines[0] == lines[1]


def delete_later_steps(directory, step):
    """As if the run had been killed some time after saving `step`, in the middle of a line."""
    for later in RunDirectory(directory).list_saved_steps():
        if later > step:
            shutil.rmtree(directory / "checkpoints" / str(later))
    (directory / "summary.json").unlink()
    metrics = directory / "metrics.jsonl"
    metrics.write_bytes(metrics.read_bytes()[:-40])


@pytest.mark.parametrize("step", [0, 2560])
def test_resume_is_bitwise_identical(finished_run, run_copy, step):
    delete_later_steps(run_copy, step)
    result = jaxrl.fit(f"resume={run_copy}")
    assert_same_run(finished_run.run_dir, run_copy)
    assert np.all(np.diff([line["seconds"] for line in result.metrics]) > 0)


@pytest.mark.parametrize(
    "settings",
    [
        "env=hopper devices=4",
        "env=cartpole algo.network.memory=gru devices=1",
        "algo=dppo algo.network.hidden_sizes=[8] devices=1",
        "algo=a2c env=gymnax/Catch-bsuite algo.network.torso=cnn devices=1",
        "algo=a3c algo.network.memory=lstm",
        "algo=acktr algo.refresh_every=3",
    ],
)
@pytest.mark.usefixtures("quick_compilation")
@pytest.mark.slow_cases("^(env=hopper|env=cartpole|algo=a2c|algo=dppo)|^algo=a3c")
def test_resume_is_bitwise_identical_for_each_algorithm_and_network(tmp_path, settings):
    every = "checkpoint.every=2560", "checkpoint.keep=all", "log.every=2048"
    every += "total_steps=5120", "eval.every=2560", "eval.episodes=4"
    jaxrl.fit(*SHORT, *settings.split(), *every, f"run_dir={tmp_path}/uninterrupted")
    interrupted = shutil.copytree(tmp_path / "uninterrupted", tmp_path / "interrupted")
    delete_later_steps(interrupted, 2560)
    jaxrl.fit(f"resume={interrupted}")
    assert_same_run(tmp_path / "uninterrupted", interrupted)


def test_a_larger_total_extends_the_schedule(finished_run, run_copy):
    result = jaxrl.fit(f"resume={run_copy}", "total_steps=20480", "checkpoint.keep=2")
    assert result.metrics[:20] == finished_run.metrics
    assert result.metrics[20]["lr"] == pytest.approx(finished_run.metrics[0]["lr"] / 2)
    assert RunDirectory(run_copy).read_config().total_steps == 20480
    assert sorted(path.name for path in (run_copy / "checkpoints").iterdir()) == ["17920", "20480"]


def test_resuming_a_finished_run_trains_no_further(finished_run, run_copy):
    assert (
        jaxrl.fit(f"resume={run_copy}").summary["return_mean"]
        == finished_run.summary["return_mean"]
    )
    assert_same_run(finished_run.run_dir, run_copy)


def test_resuming_on_another_device_count_logs_a_note(run_copy, capfd):
    assert (
        jaxrl.fit(f"resume={run_copy}", "total_steps=11264", "devices=1").summary["steps"] == 11264
    )
    assert "random numbers will differ" in capfd.readouterr().err


def test_steps_and_schedules_pass_32_bits(run_copy):
    run, updates = RunDirectory(run_copy), 2**32 // 512 - 1
    last = checkpoints.read(run)
    arrays = last.arrays | {"learner.updates": np.array(updates, np.int32)}
    checkpoints.save(run, checkpoints.Checkpoint(updates * 512, arrays, last.metadata))
    result = jaxrl.fit(f"resume={run_copy}", f"total_steps={2**32 + 1024}", "log.every=512")
    assert [line["step"] - 2**32 for line in result.metrics[20:]] == [0, 512, 1024]
    assert 0 < result.metrics[-1]["lr"] < 1e-8


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("algo.lr=0.5", "algo.lr cannot change"),
        ("env=hopper", "cannot change: the run has pendulum"),
        ("total_steps=512", "at least the 10,240 steps"),
        ("run_dir=elsewhere", "leave out run_dir"),
    ],
)
def test_an_immutable_setting_is_rejected_and_the_files_are_unchanged(
    finished_run, run_copy, override, message
):
    with pytest.raises(UserError, match=message):
        jaxrl.fit(f"resume={run_copy}", override)
    for name in ("config.yaml", "metrics.jsonl", "summary.json"):
        assert (run_copy / name).read_bytes() == (finished_run.run_dir / name).read_bytes()


def test_a_failed_save_is_reported_and_the_last_checkpoint_survives(run_copy, monkeypatch):
    def raise_disk_full(*args, **kwargs):
        raise OSError("No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(ocp.PyTreeCheckpointHandler, "finalize", raise_disk_full)
        with pytest.raises(RunError, match=r"Could not save step 12800.*No space"):
            jaxrl.fit(f"resume={run_copy}", "total_steps=15360", "checkpoint.keep=1")
    assert RunDirectory(run_copy).list_saved_steps()[-1] == 10240
    jaxrl.fit(f"resume={run_copy}")
    assert [path.name for path in (run_copy / "checkpoints").iterdir()] == ["15360"]


@pytest.mark.parametrize(
    "pattern", ["manifest.ocdbt", "d/*", "ocdbt.process_0/d/*", "checksums.json"]
)
def test_a_corrupt_checkpoint_falls_back_to_the_previous_one(
    finished_run, run_copy, pattern, caplog
):
    next((run_copy / "checkpoints" / "10240").glob(pattern)).write_bytes(b"[]")
    latest, before = (
        jaxrl.load_policy(*x) for x in ((run_copy, "latest"), (finished_run.run_dir, 7680))
    )
    np.testing.assert_equal(*(jax.device_get(policy.params) for policy in (latest, before)))
    assert "10240 is damaged. Using the one before" in caplog.text
    with pytest.raises(UserError, match="10240 is damaged"):
        jaxrl.load_policy(run_copy, 10240)


def test_resume_replaces_a_corrupt_checkpoint_and_keeps_a_backup(finished_run, run_copy, capfd):
    (run_copy / "checkpoints" / "10240" / "manifest.ocdbt").unlink()
    jaxrl.fit(f"resume={run_copy}")
    assert "10240 is damaged" in capfd.readouterr().err
    assert_same_run(finished_run.run_dir, run_copy)
    assert (run_copy / "checkpoints" / "10240.set-aside").is_dir()

    for step in RunDirectory(run_copy).list_saved_steps():
        (run_copy / "checkpoints" / str(step) / "checksums.json").write_text("{}")
    with pytest.raises(UserError, match="2560 is damaged"):
        jaxrl.fit(f"resume={run_copy}")
    assert len(RunDirectory(run_copy).read_metrics()) == 20


@pytest.mark.parametrize("method_name", ["append_metrics", "write_config"])
def test_a_full_disk_ends_the_run_at_once(run_copy, monkeypatch, method_name):
    monkeypatch.setattr(RunDirectory, method_name, lambda *_: Path("/dev/full").write_text("x"))
    with pytest.raises(RunError, match=r"checkpoints are intact.*No space left"):
        jaxrl.fit(f"resume={run_copy}", "total_steps=1e9", "log.every=1")
    assert checkpoints.read(RunDirectory(run_copy)).step == 10240


def test_a_finished_run_without_checkpoints_keeps_its_metrics(finished_run, run_copy):
    shutil.rmtree(run_copy / "checkpoints")
    with pytest.raises(UserError, match="checkpoints are missing"):
        jaxrl.fit(f"resume={run_copy}")
    assert RunDirectory(run_copy).read_metrics() == finished_run.metrics


def test_resume_tolerates_a_bom_crlf_and_unrelated_files(finished_run, run_copy):
    metrics, backup = run_copy / "metrics.jsonl", run_copy / "checkpoints" / "2560.old"
    metrics.write_text(metrics.read_text() + "\n", encoding="utf-8-sig", newline="\r\n")
    backup.mkdir()
    result = jaxrl.fit(f"resume={run_copy}", "total_steps=10752", "checkpoint.keep=1")
    assert result.metrics[:-1] == finished_run.metrics
    assert backup.exists()
    metrics.write_text("my notes\n" + metrics.read_text())
    with pytest.raises(UserError, match=r"Line 1 of .* is not JSON"):
        jaxrl.fit(f"resume={run_copy}")


def test_a_newer_checkpoint_format_asks_for_an_upgrade(run_copy, monkeypatch):
    monkeypatch.setattr(checkpoints, "FORMAT_VERSION", 0)
    with pytest.raises(UserError, match="has format 1"):
        jaxrl.load_policy(run_copy)


@pytest.mark.parametrize(
    "stored", sorted((Path(__file__).parent / "stored_runs").iterdir()), ids=lambda p: p.name
)
@pytest.mark.usefixtures("quick_compilation")
def test_a_stored_run_gives_its_recorded_actions_and_resumes(stored, tmp_path):
    directory = shutil.copytree(stored, tmp_path / "run")
    recorded = json.loads((directory / "recorded_actions.json").read_text())
    policy, obs = jaxrl.load_policy(directory), recorded["obs"]
    actions, _, records = policy.observed_step(obs, policy.initial_carry((len(obs),)))
    for name, values in (records | {"actions": actions}).items():
        np.testing.assert_allclose(values, recorded[name], atol=1e-5)
    assert jaxrl.fit(f"resume={directory}", "total_steps=2048").summary["steps"] == 2048
