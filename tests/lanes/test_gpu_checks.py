"""The checks on a new GPU kernel. A fake GPU runs the CPU's kernel, and can corrupt its results."""

import dataclasses
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from jaxrl import lanes
from jaxrl.envs import Box, Spec, TimeStep, wrappers
from jaxrl.lanes import gpu_checks
from jaxrl.lanes.backend import cpu, cuda
from jaxrl.lanes.kernel import Kernel

KEY = jax.random.key(0)


@pytest.fixture
def gpu(monkeypatch, tmp_path):
    """Set its `corrupt` to a function of each result. It records the rows of each launch."""
    fake = SimpleNamespace(corrupt=lambda x: x, row_counts=[])

    def launch(_, code, arguments, results):
        fake.row_counts.append(results[0].shape[0])
        return list(map(fake.corrupt, cpu.get_host().launch(code, arguments, results)))

    monkeypatch.setenv("JAXRL_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(cuda, "get_oldest_device", lambda: jax.devices("cpu")[0])
    monkeypatch.setattr(cuda, "_get_capability", lambda _: 70)
    monkeypatch.setattr(cuda.Cuda, "compile", lambda _, program: cpu.get_host().compile(program))
    monkeypatch.setattr(cuda.Cuda, "launch", launch)
    return fake


def has_gpu_kernel(function, *arguments):
    lowered = jax.jit(function).trace(*arguments).lower(lowering_platforms=("cuda",))
    return "custom_call @jaxrl_lanes_" in lowered.as_text()


def has_step_kernel(env, action):
    return has_gpu_kernel(env.step, KEY, jax.eval_shape(env.reset, KEY)[0], action)


def get_warnings(caplog):
    return [x.getMessage() for x in caplog.records if x.levelname == "WARNING"]


def vectorize_wave(size=3, **options):
    def wave(x):
        return jnp.sin(x) * x.sum()

    def sample_arguments(run, x):
        return (np.random.default_rng(0).standard_normal((100, size)),)

    return lanes.vectorize(wave, sample_arguments=sample_arguments, **options)


def add_error(x):
    return x * 1.01 if jnp.issubdtype(x.dtype, jnp.floating) else x


def test_a_correct_kernel_is_checked_once_for_each_compute_capability(gpu, monkeypatch, caplog):
    for _ in range(2):
        assert has_gpu_kernel(vectorize_wave(), jnp.zeros(3))
    assert gpu.row_counts == [100, 1, 1]
    monkeypatch.setattr(cuda, "_get_capability", lambda _: 90)
    assert has_gpu_kernel(vectorize_wave(), jnp.zeros(3))
    assert gpu.row_counts == [100, 1, 1, 100, 1]
    assert not get_warnings(caplog)


@pytest.mark.parametrize(
    "corrupt", [add_error, lambda x: x.at[::10, 1].set(jnp.nan)], ids=["scaled", "nan"]
)
def test_a_wrong_kernel_falls_back_with_one_line_and_its_result_is_cached(gpu, caplog, corrupt):
    gpu.corrupt = corrupt
    for count in (1, 2):
        wave = vectorize_wave()
        assert not has_gpu_kernel(wave, jnp.zeros(3))
        assert not has_gpu_kernel(jax.vmap(wave), jnp.zeros((5, 3)))
        assert len(get_warnings(caplog)) == count
    assert gpu.row_counts == [100]
    assert "of its results differ from the CPU's" in get_warnings(caplog)[-1]


def test_the_check_runs_inside_pmap(gpu):
    gpu.corrupt = add_error
    assert not has_gpu_kernel(jax.pmap(jax.vmap(vectorize_wave())), jnp.zeros((2, 5, 3)))
    assert gpu.row_counts == [100]


def test_a_failed_launch_falls_back_and_is_tried_again_by_the_next_run(gpu, caplog):
    def fail(_):
        raise jax.errors.JaxRuntimeError("CUDA_ERROR_INVALID_PTX\nmore")

    gpu.corrupt = fail
    assert not has_gpu_kernel(vectorize_wave(), jnp.zeros(3))
    assert get_warnings(caplog)[0].endswith("its launch failed with CUDA_ERROR_INVALID_PTX.")
    gpu.corrupt = lambda x: x
    assert has_gpu_kernel(vectorize_wave(), jnp.zeros(3))


def test_samples_of_another_shape_are_reported(gpu, caplog):
    assert has_gpu_kernel(vectorize_wave(size=4), jnp.zeros(3))
    assert "is unchecked: the sampled arguments have other shapes" in get_warnings(caplog)[0]


def test_rounding_errors_that_chaos_amplifies_are_no_mismatch(gpu, monkeypatch):
    def iterate(x):
        return jax.lax.fori_loop(0, 20, lambda _, x: 3.9 * x * (1 - x), x)

    rows = np.random.default_rng(0).uniform(0.1, 0.9, (100, 3)).astype(np.float32)
    assert np.abs(iterate(rows) - iterate(rows * (1 + 1e-7))).max() > 1e-2
    launch = cuda.Cuda.launch

    def launch_rounded(target, code, arguments, results):
        return launch(target, code, [arguments[0], arguments[1] * (1 + 1e-7)], results)

    monkeypatch.setattr(cuda.Cuda, "launch", launch_rounded)
    assert has_gpu_kernel(lanes.vectorize(iterate, sample_arguments=lambda *_: (rows,)), rows[0])
    assert gpu.row_counts == [100, 1]


@pytest.mark.parametrize(
    "action", [np.zeros(6, "i4"), np.zeros((6, 5), "f4")], ids=["int", "blend"]
)
def test_a_multi_agent_environment_is_checked_with_either_action_type(gpu, caplog, action):
    assert has_step_kernel(jaxrl.envs.make("navigation"), action)
    assert gpu.row_counts == [100, 1]
    assert not get_warnings(caplog)


@dataclasses.dataclass(frozen=True)
class Counter:
    increment: float = 1.0
    spec = Spec((1,), Box.unit(1), max_steps=100)

    def reset(self, key):
        return jnp.full(1, self.increment), TimeStep.first(jnp.zeros(1))

    def step(self, key, state, action):
        state = state + self.increment
        return state, TimeStep(state, action[0], jnp.array(False))

    def at_progress(self, progress):
        return Counter(1 + progress)


@pytest.mark.parametrize("is_wrong", [False, True])
def test_a_curriculum_is_checked_on_states_late_in_an_episode(gpu, is_wrong):
    env = wrappers.Vectorized(wrappers.wrap(Counter()))
    gpu.corrupt = lambda x: jnp.where(is_wrong & (x > 20), add_error(x), x)

    def step(progress, state):
        return env.at_progress(progress).step(KEY, state, jnp.zeros(1))

    assert has_gpu_kernel(step, 0.5, jax.eval_shape(env.reset, KEY)[0]) != is_wrong
    assert gpu.row_counts[0] == 100


def test_only_auto_limits_the_size_and_a_warm_start_expands_nothing(gpu, monkeypatch, caplog):
    monkeypatch.setattr(gpu_checks, "MAX_OPERATION_COUNT", 5)
    assert has_step_kernel(jaxrl.envs.make(Counter(), engine="lanes"), jnp.zeros(1))
    assert not has_step_kernel(jaxrl.envs.make(Counter()), jnp.zeros(1))
    monkeypatch.delattr(Kernel, "build_program")
    assert not has_step_kernel(jaxrl.envs.make(Counter()), jnp.zeros(1))
    first, second = get_warnings(caplog)
    assert first == second
    assert "operations, and a GPU assembles only 5 within a minute" in first
