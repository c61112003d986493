"""Evaluation on devices of its own, while the training devices run the next chunk."""

import threading

import jax
import pytest

import jaxrl
from jaxrl import UserError, envs
from jaxrl.runner.configuration import composition
from jaxrl.runner.parallel.sharding import DeviceLayout
from jaxrl.runner.training import placement
from jaxrl.runner.training.train_step import Job
from jaxrl.runner.training.trainer import Trainer
from tests.runner.conftest import SHORT
from tests.runner.test_resume import assert_same_run


def test_prefetching_changes_no_result_across_a_stop_and_resume(
    finished_run, tmp_path, monkeypatch
):
    def choose_last_devices(job, training):
        return DeviceLayout(jax.devices()[-len(training) :])

    def record_thread(trainer, update_count):
        thread_names.add(threading.current_thread().name)
        return run_chunk(trainer, update_count)

    run_chunk, thread_names = Trainer._run_chunk, set()
    monkeypatch.setattr(placement, "choose_evaluation_layout", choose_last_devices)
    monkeypatch.setattr(Trainer, "_run_chunk", record_thread)
    stopped = jaxrl.fit(*SHORT, f"run_dir={tmp_path}", callback=lambda info: info.step >= 4096)
    assert stopped.summary["steps"] == 4096  # The prefetched chunk is discarded.
    resumed = jaxrl.fit(f"resume={tmp_path}")
    assert "prefetch_0" in thread_names
    assert_same_run(finished_run.run_dir, tmp_path)
    assert resumed.summary["return_mean"] == finished_run.summary["return_mean"]


def is_evaluated_on_cpu(monkeypatch, *overrides):
    """Whether the evaluation leaves the training devices."""
    settings = composition.compose(composition.parse(["env=cartpole", *overrides]), "accelerator")
    job = Job(settings, envs.from_config(settings.env), {})
    training = DeviceLayout(["gpu"], len(settings.members))
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    return placement.choose_evaluation_layout(job, training) is not None


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ((), True),
        (("env=hopper",), True),
        (("eval.device=training",), False),
        (("env.engine=vmap",), False),
        (("env.engine=vmap", "eval.device=cpu"), True),
        (("num_seeds=8",), True),
        (("num_seeds=9",), False),
        (("env=gym/CartPole-v1", "eval.device=cpu"), False),
    ],
)
def test_a_few_episodes_of_a_kernel_are_evaluated_on_the_cpu(overrides, expected, monkeypatch):
    assert is_evaluated_on_cpu(monkeypatch, *overrides) == expected


def test_several_hosts_evaluate_on_the_training_devices(monkeypatch):
    monkeypatch.setattr(jax, "process_count", lambda: 2)
    assert not is_evaluated_on_cpu(monkeypatch)
    with pytest.raises(UserError, match=r"eval\.device=cpu requires hosts\.count=1"):
        is_evaluated_on_cpu(monkeypatch, "eval.device=cpu")
