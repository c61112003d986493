"""`fit` restores the global state of the caller's process."""

import subprocess
import sys

import pytest

SCRIPT = """
import gc, logging, os, random, signal, sys, warnings
from pathlib import Path
import gymnasium, tensorboardX, threadpoolctl  # Importing each sets a variable of its own.
import hydra, jax, numpy as np, omegaconf
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.utils import JobRuntime
import jaxrl

jax.config.update("jax_num_cpu_devices", 1)
hydra.initialize_config_dir(os.getcwd(), job_name="mine", version_base="1.1")
omegaconf.OmegaConf.register_new_resolver("now", lambda: "mine", replace=True)
ConfigStore.instance().store("config", {"answer": 42})

def get_state():
    return {
        "jax": dict(jax.config.values),
        "hydra": (GlobalHydra.instance().hydra, JobRuntime().get("name"), hydra.version.getbase()),
        "resolver": omegaconf.OmegaConf.create({"x": "${now:}"}).x,
        "schema": hydra.compose("config").answer,
        **os.environ,
        "logging": [(x.level, [*x.handlers]) for x in (logging.root, logging.getLogger("jaxrl"))],
        "signals": [signal.getsignal(x) for x in (signal.SIGINT, signal.SIGTERM)],
        "random": random.getstate(),
        "numpy.random": np.random.get_state()[1].tobytes(),
        "python": (warnings.showwarning, gc.get_threshold(), gc.isenabled(), [*sys.path]),
    }

def private_program(x):
    return x + 1

def fail(info):
    jax.jit(private_program)(1.0)
    raise ZeroDivisionError

before = get_state()
try:
    jaxrl.fit("algo=a2c", "env=cartpole", "total_steps=1", "env.max_steps=5", callback=fail)
except ZeroDivisionError:
    jaxrl.fit("resume=" + str(next(Path("runs").iterdir())))
jax.jit(private_program)(np.ones(2))
after = get_state()
print([key for key in before | after if before.get(key) != after.get(key)])
"""


@pytest.mark.usefixtures("quick_compilation")
def test_fit_restores_global_state_and_caches_only_its_programs(tmp_path, monkeypatch):
    monkeypatch.setenv("JAXRL_CACHE_DIR", str(tmp_path / "cache"))
    process = subprocess.run(
        [sys.executable, "-c", SCRIPT], cwd=tmp_path, capture_output=True, text=True
    )
    assert process.stdout == "[]\n", process.stderr
    entries = [path.name for path in (tmp_path / "cache" / "xla").iterdir()]
    assert entries
    assert not [name for name in entries if "private_program" in name]
    assert process.stderr.count("Presets: cartpole.cpu.a2c.") == 1  # Not on resume.
    assert "GSPMD" not in process.stderr
