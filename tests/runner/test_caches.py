"""A repeated command neither compiles nor traces, and yet never runs a stale program."""

import itertools
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

import jaxrl
from jaxrl.runner.storage.run_directory import RunDirectory

pytestmark = pytest.mark.usefixtures("quick_compilation")
# With a kernel, LAPACK and two devices.
RUN = (
    *("algo=acktr", "env=pendulum", "preset=none", "num_envs=4", "devices=2", "total_steps=400"),
    *("algo.network.hidden_sizes=[4]", "env.max_steps=10", "log.tensorboard=false"),
)
PROBE = """    import os
    print("traced")
    metrics["probe"] = config.%s * int(os.environ["FACTOR"])
    return state, metrics | {"trust"""


class Checkout:
    """An editable copy of the package, with its own cache directory."""

    def __init__(self, directory):
        self.directory, self.run_indices = directory, itertools.count()
        shutil.copytree(Path(jaxrl.__file__).parent, directory / "jaxrl")
        self.source = (directory / "jaxrl/algos/acktr.py").read_text("utf-8")

    def insert_probe(self, setting):
        edited = self.source.replace('    return state, metrics | {"trust', PROBE % setting)
        (self.directory / "jaxrl/algos/acktr.py").write_text(edited, "utf-8")
        time.sleep(2.1)  # A file that is as new as the process prevents an index entry.

    def run(self, *arguments, factor=1):
        variables = {"JAXRL_CACHE_DIR": str(self.directory / "cache"), "FACTOR": str(factor)}
        return subprocess.run(
            [sys.executable, "-m", *arguments],
            capture_output=True, text=True, check=True, cwd=self.directory,
            env=os.environ | variables,
        )  # fmt: skip

    def train(self, *overrides, factor=1):
        """Returns whether the run traced, and its last metrics."""
        self.last_run = self.directory / f"run{next(self.run_indices)}"
        process = self.run(
            "jaxrl.train", *RUN, *overrides, f"run_dir={self.last_run}", factor=factor
        )
        return "traced" in process.stdout, RunDirectory(self.last_run).read_metrics()[-1] | {
            "seconds": 0
        }

    def list_entries(self, kind="executables"):
        return {
            path: path.stat().st_mtime_ns for path in (self.directory / "cache" / kind).iterdir()
        }


@pytest.fixture
def checkout(tmp_path):
    checkout = Checkout(tmp_path)
    checkout.insert_probe("max_kl")
    return checkout


def test_new_hyperparameters_reuse_the_executable_and_edited_source_does_not(checkout):
    was_traced, first = checkout.train("algo.max_kl=0.25")
    compiled = checkout.list_entries()
    assert (was_traced, first["probe"]) == (True, 0.25)
    assert checkout.train("algo.max_kl=0.25") == (False, first)
    was_traced, other = checkout.train("algo.max_kl=0.5", "seed=1", "total_steps=800")
    assert (was_traced, other["probe"], checkout.list_entries()) == (False, 0.5, compiled)
    checkout.insert_probe("damping")
    was_traced, edited = checkout.train("algo.damping=0.125")
    assert (was_traced, edited["probe"]) == (True, 0.125)


@pytest.mark.slow
def test_a_changed_environment_variable_or_static_setting_recompiles(checkout):
    checkout.insert_probe("refresh_every * 1.0")
    assert checkout.train("algo.refresh_every=3")[1]["probe"] == 3
    assert checkout.train("algo.refresh_every=3", factor=2)[1]["probe"] == 6
    assert checkout.train("algo.refresh_every=4", factor=2)[1]["probe"] == 8


def test_corrupt_entries_are_replaced(checkout):
    first = checkout.train()[1]
    checkout.run("jaxrl.evaluate", checkout.last_run)
    corrupted = [
        max(checkout.list_entries(kind), key=os.path.getsize) for kind in ("executables", "xla")
    ]
    for path in corrupted:
        path.write_bytes(path.read_bytes()[:100])
    assert checkout.train()[1] == first
    assert (
        "A cached program was damaged" in checkout.run("jaxrl.evaluate", checkout.last_run).stderr
    )
    assert min(map(os.path.getsize, corrupted)) > 100


def test_a_suite_with_untracked_sources_is_not_indexed(checkout):
    assert checkout.train("env=mpe/simple", "devices=1")[0]
    assert not (checkout.directory / "cache" / "shortcuts").exists()
