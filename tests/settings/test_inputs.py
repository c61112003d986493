"""Input that could be misread is either read correctly or rejected with its cause."""

import os
import re
from pathlib import Path

import pytest

from jaxrl import UserError, load_policy
from jaxrl.runner.configuration import composition
from jaxrl.runner.storage import outputs
from jaxrl.settings import hosts, paths, synonyms
from jaxrl.settings.fields import walk
from tests.settings.test_config import compose


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("algo: {name: a2c}\nalgo: {gamma: 0.9}", "'algo' on line 2 repeats that on line 1"),
        ("algo:\n  lr: 1\n  'lr': 2", "'lr' on line 3 repeats that on line 2"),
        ("algo: {lr: 1}\nalgo.lr: 2", "sets algo.lr twice"),
        ("algo: a2c\nalgo.name: ppo", "sets algo twice"),
        ("seed: 010", "reads 010 on line 1 as 8"),
        ("algo:\n  network: {hidden_sizes: [064]}", "reads 064 on line 2 as 52"),
        ("total_steps: 1:30", "reads 1:30 on line 1 as 90"),
        ("run_dir: s3://bucket/run", "is a URL"),
    ],
)
def test_ambiguous_yaml_is_rejected(tmp_path, text, message):
    (tmp_path / "config.yaml").write_text(text)
    with pytest.raises(UserError, match=message):
        compose(f"config={tmp_path}/config.yaml")


def test_merge_keys_and_quoted_digits_are_accepted(tmp_path):
    text = "seed: 0\ninit_from: '010'\neval: &a {every: 1_000}\nlog: {<<: *a, every: 5}"
    (tmp_path / "config.yaml").write_text(text)
    settings = compose(f"config={tmp_path}/config.yaml")
    assert (settings.init_from, settings.eval.every, settings.log.every) == ("010", 1000, 5)


@pytest.mark.parametrize(
    "use_path",
    [
        *(
            lambda path, key=key: compose(f"{key}={path}")
            for key in ("run_dir", "resume", "init_from", "config")
        ),
        lambda path: outputs.check(path, [".png"]),
        lambda path: load_policy(Path(path)),
    ],
)
def test_a_url_is_not_a_local_path(use_path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError, match=r"gs:/+bucket/run.png is a URL"):
        use_path("gs://bucket/run.png")
    assert not os.listdir()


def test_a_local_path_may_contain_a_colon():
    for path in ("runs/ppo-tasks:walk/x", "./gs:/bucket", "12:30/run"):
        assert paths.parse_local_path(path) == Path(path)


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ("ent_coef=0.1", "algo.entropy_weight"),
        ("algo.ent_coef=0.1", "algo.entropy_weight"),
        ("ENT_COEF=0.1", "algo.entropy_weight"),
        ("algo=td3 algo.learning_rate=0.1", "algo.lr"),
        ("algo=td3 buffer_size=9", "algo.buffer_steps"),
        ("algo.total_timesteps=9", "total_steps"),
        ("algo.batch_size=64", "algo.minibatches"),
    ],
)
def test_another_librarys_setting_name_gets_a_suggestion(overrides, expected):
    with pytest.raises(UserError, match=re.escape(f"Did you mean '{expected}'?")):
        compose(*overrides.split())


def test_every_suggested_setting_exists():
    keys = {key for algo in ("ppo", "td3", "sac") for key, _, _ in walk(compose(f"algo={algo}"))}
    assert synonyms.SYNONYMS.keys() - keys == {"algo", "env", "run_dir"}


def test_the_wandb_project_is_the_setting_or_else_the_variable(monkeypatch):
    monkeypatch.delenv("WANDB_PROJECT", raising=False)
    assert compose("log.wandb=true").log.wandb_project == "jaxrl"
    monkeypatch.setenv("WANDB_PROJECT", "thesis")
    assert compose("log.wandb=true").log.wandb_project == "thesis"
    assert compose("log.wandb=true", "log.wandb_project=jaxrl").log.wandb_project == "jaxrl"


@pytest.mark.parametrize(
    ("task_pid", "has_terminal", "expected_count"),
    [
        pytest.param("", False, 1, id="pty-variable-alone"),
        pytest.param("parent", True, 1, id="srun-pty-bash"),
        pytest.param("self", True, 4, id="srun-pty-python"),
        pytest.param("parent", False, 4, id="srun-script-from-that-shell"),
    ],
)
def test_an_interactive_slurm_shell_has_one_host(
    monkeypatch, task_pid, has_terminal, expected_count
):
    pids = {"parent": os.getppid(), "self": os.getpid()}
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "4")
    monkeypatch.setenv("SLURM_PTY_PORT", "45418")
    monkeypatch.setenv("SLURM_TASK_PID", str(pids.get(task_pid, "")))
    monkeypatch.setattr(hosts, "_has_controlling_terminal", lambda: has_terminal)
    assert composition.build_request({}).hosts.count == expected_count
    assert composition.build_request({"hosts.count": 2}).hosts.count == 2
