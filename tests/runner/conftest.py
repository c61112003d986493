import shutil

import pytest

import jaxrl

# 20 updates of 512 steps.
SHORT = (
    "env=pendulum",
    "preset=none",  # So that retuning the task does not change these tests.
    "num_envs=32",
    "algo.rollout_steps=16",
    "total_steps=10240",
    "env.max_steps=30",
)


@pytest.fixture(scope="session")
def finished_run(tmp_path_factory):
    """A short run with every fifth update's checkpoint. Tests must not change it."""
    directory = tmp_path_factory.mktemp("finished")
    return jaxrl.fit(*SHORT, "checkpoint.every=2560", "checkpoint.keep=all", f"run_dir={directory}")


@pytest.fixture
def run_copy(finished_run, tmp_path):
    return shutil.copytree(finished_run.run_dir, tmp_path / "moved [é] \\ run")
