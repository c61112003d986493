"""Two processes on this machine's loopback, as two hosts."""

import contextlib
import os
import random
import signal
import socket
import subprocess
import sys
import time

import jax
import numpy as np
import pytest

import jaxrl
from jaxrl.runner.parallel.distributed import initialize_distributed
from jaxrl.runner.storage import checkpoints
from jaxrl.runner.storage.run_directory import RunDirectory
from jaxrl.settings.hosts import HostsConfig
from tests.runner.test_members import REPLAY, TINY
from tests.runner.test_resume import assert_same_run

pytestmark = pytest.mark.usefixtures("quick_compilation")
LONG = *TINY, "algo=td3", *REPLAY.split(), "devices=2", "total_steps=1600", "checkpoint.every=160"


def find_free_port():
    for port in random.sample(range(62000, 65536), 99):  # JAX takes a SLURM job's from these.
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port
    raise OSError("No port is free.")


def make_slurm_environment(rank, port):
    numbers = {
        "JOB_ID": port % 4096,
        "NTASKS": 2,
        "STEP_NUM_TASKS": 2,
        "PROCID": rank,
        "LOCALID": rank,
    }
    variables = {f"SLURM_{name}": str(x) for name, x in numbers.items()}
    return variables | {
        "SLURM_STEP_NODELIST": "127.0.0.1",
        "JAX_COORDINATOR_BIND_ADDRESS": f"127.0.0.1:{port}",
    }


@contextlib.contextmanager
def start_two_hosts(*overrides, slurm=False, second_host_overrides=()):
    port = find_free_port()
    overrides += () if slurm else ("hosts.count=2", f"hosts.coordinator=127.0.0.1:{port}")
    hosts = [
        subprocess.Popen(
            [
                sys.executable,
                "-m",
                "jaxrl.train",
                *overrides,
                *(second_host_overrides if rank else ()),
            ],
            env=os.environ
            | (make_slurm_environment(rank, port) if slurm else {"JAXRL_HOST_RANK": str(rank)}),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
        )
        for rank in (0, 1)
    ]
    try:
        yield hosts
    finally:
        for host in hosts:
            host.kill()
            host.communicate()


def wait_for_exit(*hosts):
    messages = [host.communicate(timeout=120)[1] for host in hosts]
    return [host.returncode for host in hosts], messages


def wait_for_checkpoint(hosts, directory, step):
    while max(RunDirectory(directory).list_saved_steps(), default=0) < step:
        assert hosts[0].poll() is None, hosts[0].stderr.read()
        time.sleep(0.01)


@pytest.mark.slow
def test_two_hosts_match_two_devices_through_kills_and_a_lost_host(tmp_path):
    directory = tmp_path / "hosts"
    with start_two_hosts(*LONG, f"run_dir={directory}") as hosts:
        wait_for_checkpoint(hosts, directory, 160)  # Then both are killed.
    with start_two_hosts(f"resume={directory}") as hosts:
        wait_for_checkpoint(hosts, directory, RunDirectory(directory).list_saved_steps()[-1] + 160)
        hosts[1].send_signal(signal.SIGKILL)
        (status,), (message,) = wait_for_exit(hosts[0])
        assert status == 1
        assert "Lost contact with another host" in message.splitlines()[-1]
    assert RunDirectory(directory).list_saved_steps()[-1] < 1600
    with start_two_hosts(f"resume={directory}", slurm=True) as hosts:
        statuses, messages = wait_for_exit(*hosts)
    assert statuses == [0, 0], messages
    assert ["Done in" in message for message in messages] == [True, False]
    assert_same_run(jaxrl.fit(*LONG, f"run_dir={tmp_path}/devices").run_dir, directory)


@pytest.mark.slow
def test_members_are_sharded_over_hosts_and_a_signal_to_one_saves_all(tmp_path):
    overrides = *TINY, "algo=a2c", "devices=2", "num_seeds=3", "total_steps=3200"
    with start_two_hosts(*overrides, f"run_dir={tmp_path}/hosts") as hosts:
        wait_for_checkpoint(hosts, tmp_path / "hosts", 64)
        hosts[1].terminate()
        statuses, messages = wait_for_exit(*hosts)
    assert statuses == [130, 130], messages
    step = RunDirectory(tmp_path / "hosts").list_saved_steps()[-1]
    assert f"Saved step {step}." in messages[0]
    jaxrl.fit(*overrides, f"run_dir={tmp_path}/one", callback=lambda info: info.step >= 64)
    distributed_run, local_run = (
        RunDirectory(tmp_path / x / "members" / "2") for x in ("hosts", "one")
    )
    expected = checkpoints.read(local_run, 64).arrays
    for name, array in checkpoints.read(distributed_run, 64).arrays.items():
        np.testing.assert_allclose(array, expected[name], 1e-5, 1e-6)


def test_hosts_with_different_settings_are_rejected(tmp_path):
    with start_two_hosts(
        *TINY, f"run_dir={tmp_path}/run", second_host_overrides=["seed=1"]
    ) as hosts:
        statuses, messages = wait_for_exit(*hosts)
    assert statuses == [2, 2]
    assert all("The hosts differ" in message for message in messages)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("variables", "expected_ids"),
    [
        ({"CUDA_VISIBLE_DEVICES": "0", "SLURM_GPUS_PER_TASK": "1"}, [0]),
        ({"CUDA_VISIBLE_DEVICES": "3"}, [0]),
        ({"ROCR_VISIBLE_DEVICES": "2,3", "SLURM_GPUS_PER_TASK": "mi300:2"}, [0, 1]),
        ({"CUDA_VISIBLE_DEVICES": "0,1", "SLURM_GPUS_PER_TASK": "1"}, None),  # --gpu-bind=none
        ({"CUDA_VISIBLE_DEVICES": "0,1"}, None),
        ({"CUDA_VISIBLE_DEVICES": "0", "JAX_LOCAL_DEVICE_IDS": "0"}, None),
    ],
)
def test_a_slurm_task_requests_only_gpus_that_it_can_see(monkeypatch, variables, expected_ids):
    calls = []
    monkeypatch.setattr(os, "environ", variables | {"SLURM_LOCALID": "1"})
    monkeypatch.setattr(jax.distributed, "initialize", lambda *x, **kwargs: calls.append(kwargs))
    with initialize_distributed(HostsConfig(count=2)):
        assert [call["local_device_ids"] for call in calls] == [expected_ids]
