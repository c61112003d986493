"""The commands, each in a process of its own."""

import importlib.util
import json
import os
import pty
import shlex
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

from jaxrl.runner.configuration import composition
from jaxrl.runner.storage.run_directory import RunDirectory
from tests.runner.conftest import SHORT
from tests.runner.test_resume import assert_same_run

LONGER = *SHORT, "total_steps=3e5", "checkpoint.every=2e4"


def run_module(module, *arguments, python=(), **environment):
    argv = [sys.executable, *python, "-m", f"jaxrl.{module}", *map(str, arguments)]
    return subprocess.run(
        argv, capture_output=True, text=True, env=os.environ | environment, check=False
    )


def test_help_shows_the_presets_values_without_importing_jax():
    process_result = run_module("train", "env=hopper", "--help", python=["-X", "importtime"])
    assert process_result.returncode == 0
    assert "env=cartpole" in process_result.stdout
    assert f"algo.gamma={composition.compose({}, 'cpu').algo.gamma}" in process_result.stdout
    assert "jaxlib" not in process_result.stderr
    assert "checkpoint=best" in run_module("evaluate", "--help").stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("train", "env=hoper"), "Did you mean 'hopper'?"),
        (("train", "devices=5"), "such as num_envs=100"),
        (("train", "resume=nowhere"), "nowhere is not a run directory"),
        (("train", f"run_dir={__file__}"), "Cannot create the run directory"),
        (("evaluate",), "Name a run directory"),
        (("evaluate", ".", "episode=3"), "Did you mean 'episodes'?"),
    ],
)
def test_invalid_input_exits_with_status_2_before_compiling(arguments, message):
    process_result = run_module(*arguments)
    assert (process_result.returncode, process_result.stdout) == (2, "")
    assert message in process_result.stderr.splitlines()[-1]
    assert "Traceback" not in process_result.stderr
    assert "Compiling" not in process_result.stderr


def test_evaluate_prints_one_json_object(run_copy):
    def evaluate(*options):
        return json.loads(
            run_module("evaluate", run_copy, *options, JAX_NUM_CPU_DEVICES="1").stdout
        )

    summary = json.loads((run_copy / "summary.json").read_text())
    scores = evaluate("episodes=32")
    assert scores["return_mean"] == pytest.approx(summary["return_mean"], rel=1e-4)
    assert (scores["episodes"], scores["length_mean"]) == (32, 30)
    assert evaluate("episodes=32", "checkpoint=2560", "actions=sample", "seed=1") != scores
    assert (
        "Saved steps: 2560, 5120, 7680, 10240"
        in run_module("evaluate", run_copy, "checkpoint=7").stderr
    )


@pytest.mark.parametrize("devices", [1, 3, 6, 12])
@pytest.mark.usefixtures("quick_compilation")
@pytest.mark.slow_cases("^(3|6)|^1$")
def test_the_default_sizes_run_on_any_number_of_devices(tmp_path, devices):
    process_result = run_module(
        "train",
        "algo=ppo",
        "env=hopper",
        f"devices={devices}",
        "total_steps=1e4",
        f"run_dir={tmp_path}",
    )
    assert process_result.stderr.startswith(f"Backend cpu, on {devices} of ")
    assert len(json.loads((tmp_path / "summary.json").read_text())["devices"]) == devices


def test_sigint_during_compilation_prints_the_resume_command(tmp_path):
    # A job that a shell started in the background ignores SIGINT, and so do its children.
    script = "import runpy, signal; signal.signal(signal.SIGINT, signal.default_int_handler); "
    script += "runpy.run_module('jaxrl.train', run_name='__main__')"
    argv = [sys.executable, "-c", script, *SHORT, f"run_dir={tmp_path}"]
    with subprocess.Popen(argv, stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if line.startswith("Compiling"))
        process.send_signal(signal.SIGINT)
        assert process.stderr.read().endswith(f"resume={tmp_path}\n")
    assert process.returncode == 130


@pytest.fixture(scope="module")
def uninterrupted_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("unbroken")
    run_module("train", *LONGER, f"run_dir={directory}")
    return directory


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
@pytest.mark.slow_cases("^15")
def test_a_run_stopped_by_a_signal_resumes_bitwise_identically(uninterrupted_run, tmp_path, stop):
    directory = tmp_path / "it's a run"
    argv = [sys.executable, "-m", "jaxrl.train", *LONGER, f"run_dir={directory}"]
    with subprocess.Popen(argv, stderr=subprocess.PIPE, text=True) as process:
        while process.poll() is None and not RunDirectory(directory).list_saved_steps():
            time.sleep(0.01)
        process.send_signal(stop)
        last_line = process.stderr.read().splitlines()[-1]
    assert RunDirectory(directory).list_saved_steps()[-1] < 3e5
    if stop != signal.SIGKILL:
        assert process.returncode == 130
        assert shlex.split(last_line.partition("python -m jaxrl.train")[2]) == [
            f"resume={directory}"
        ]
    assert run_module("train", f"resume={directory}").returncode == 0
    assert_same_run(uninterrupted_run, directory)


@pytest.mark.slow
def test_a_terminal_gets_a_bar_and_a_pipe_gets_lines(tmp_path):
    piped = run_module("train", *SHORT, f"run_dir={tmp_path}/a").stderr
    assert "100%  step 10,240  return -" in piped
    assert "\x1b" not in piped
    reader, terminal = pty.openpty()
    argv = [sys.executable, "-m", "jaxrl.train", *SHORT, f"run_dir={tmp_path}/b"]
    subprocess.run(
        argv, stderr=terminal, env=os.environ | {"TERM": "xterm", "PYTHONUTF8": "1"}, check=True
    )
    output = os.read(reader, 100_000).decode(errors="replace")
    assert "━" in output
    assert "steps/s" in output


def test_a_narrow_terminal_does_not_break_the_resume_command():
    line = f"To resume: python -m jaxrl.train resume=/{'directory/' * 12}run"
    script = f"""
from jaxrl.runner.reporting import console
with console.log_to_stderr() as logger, console.ProgressReport(0, 10, 1):
    logger.warning({line!r})
"""
    reader, terminal = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "80"}
    subprocess.run([sys.executable, "-c", script], stderr=terminal, env=environment, check=True)
    assert line in os.read(reader, 100_000).decode(errors="replace")


def test_a_policy_loaded_in_a_new_process_gives_the_same_action(finished_run):
    script = (
        f"import jaxrl; print(jaxrl.load_policy({str(finished_run.run_dir)!r})([0.6, 0.8, 1.0])[0])"
    )
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout
    assert np.float32(printed) == finished_run.policy([0.6, 0.8, 1.0])[0]


@pytest.mark.usefixtures("quick_compilation")
def test_a_playground_task_trains_on_several_devices(tmp_path):
    """Its state has zero-size arrays. In a process of its own, in case they crash Shardy."""
    if not importlib.util.find_spec("mujoco_playground"):
        pytest.skip("needs the playground extra")
    settings = "env=playground/CartpoleBalance", "total_steps=1", "devices=2", "env.max_steps=8"
    process_result = run_module("train", *settings, f"run_dir={tmp_path}")
    assert process_result.returncode == 0, process_result.stderr
    assert json.loads((tmp_path / "summary.json").read_text())["return_mean"] > 0
