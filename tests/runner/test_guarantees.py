"""Memory limits, NaNs and untrusted runs. scripts/stress.py has the long checks."""

import json
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import yaml

import jaxrl
from jaxrl import UserError
from jaxrl.runner.configuration import composition
from jaxrl.runner.training import memory, validation
from jaxrl.runner.training.train_step import Job
from tests.runner.test_custom_tasks import Homing
from tests.runner.test_members import TINY

pytestmark = pytest.mark.usefixtures("quick_compilation")
AUDIT_SCRIPT = """
import sys, jaxrl, jaxrl.evaluate, jaxrl.runner.inference.loading, jaxrl.envs.adapters.gymnax
events = []
sys.addaudithook(lambda name, _: events.append(name))
jaxrl.load_policy(sys.argv[1])
jaxrl.evaluate.evaluate([sys.argv[1], "episodes=1"])
assert not {"pickle.find_class", "os.system", "subprocess.Popen"} & {*events}, {*events}
assert "this" not in sys.modules
"""


class HomingWithNaN(Homing):
    """Its training reward is sometimes NaN, and an episode metric always is."""

    def reset(self, key):
        position, first = super().reset(key)
        return position, first.replace(
            training_reward=first.reward, measures={"ratio": first.reward}
        )

    def step(self, key, position, action):
        position, timestep = super().step(key, position, action)
        training_reward = jnp.where(jax.random.uniform(key) < 0.1, jnp.nan, timestep.reward)
        return position, timestep.replace(
            training_reward=training_reward, measures={"ratio": training_reward * jnp.nan}
        )


def test_nan_from_a_task_is_counted_and_reaches_no_weight_or_file(tmp_path, capfd):
    overrides = [override for override in TINY if override != "env=pendulum"]
    result = jaxrl.fit(*overrides, "algo=a2c", f"run_dir={tmp_path}", env=HomingWithNaN())
    assert sum(line["diverged_episodes"] for line in result.metrics) > 3
    assert capfd.readouterr().err.count("Episodes diverged") == 1
    assert np.isfinite(result.policy([1.0])).all()
    assert "NaN" not in (tmp_path / "metrics.jsonl").read_text() + json.dumps(result.summary)


@pytest.mark.parametrize(
    "sizes",
    [
        "num_envs=1e6",
        "num_seeds=999 algo.network.hidden_sizes=[999,999]",
        "algo=td3 algo.buffer_steps=2e7",
    ],
)
def test_a_run_over_the_container_memory_limit_is_rejected(sizes, tmp_path, monkeypatch):
    (tmp_path / "memory.max").write_text("2000000000\n")
    monkeypatch.setattr(memory, "_LIMIT_FILES", [tmp_path / "memory.max"])
    with pytest.raises(UserError, match=r"2\.0 GB are available|limit on this machine is 0\.4 GB"):
        jaxrl.fit("env=pendulum", *sizes.split(), f"run_dir={tmp_path}/run")
    assert not (tmp_path / "run").exists()


def test_loading_an_untrusted_run_unpickles_and_imports_nothing(run_copy):
    settings = yaml.safe_load((run_copy / "config.yaml").read_text())
    settings |= {"optimizer": "this:s", "loss": "this:s", "init_from": "${oc.create:this}"}
    (run_copy / "config.yaml").write_text(yaml.safe_dump(settings))
    process_result = subprocess.run(
        [sys.executable, "-c", AUDIT_SCRIPT, run_copy], capture_output=True, text=True
    )
    assert process_result.returncode == 0, process_result.stderr
    with pytest.raises(UserError, match="imports the module 'this'"):
        jaxrl.fit(f"resume={run_copy}")


def test_an_unsupported_suite_version_is_reported(monkeypatch):
    monkeypatch.setattr("importlib.metadata.version", lambda name: "0.0.9")
    with pytest.raises(UserError, match=r"gymnax 0\.0\.9 is not supported: pip install 'gymnax"):
        jaxrl.envs.make("cartpole")


@pytest.mark.parametrize(
    ("case", "max_operations"),
    [
        ("algo=ppo env=hopper", 4000),
        ("algo=dppo env=mpe/simple_crypto comm=ic3net", 8000),
        ("algo=reinforce env=gymnax/DeepSea-bsuite", 4000),
        ("algo=ddpg env=traffic_junction comm=tarmac", 8000),
    ],
)
def test_a_combination_traces_to_a_program_within_its_budget(case, max_operations):
    """Compiling takes time in proportion, so a loop that got unrolled would show here."""
    settings = composition.compose(composition.parse(case.split()), "cpu")
    job = Job(settings, jaxrl.envs.from_config(settings.env), {})
    program, _ = validation.trace_train_step(job, learn=True)
    assert 500 < sum(1 for _ in memory._iterate_equations([program.jaxpr])) < max_operations
