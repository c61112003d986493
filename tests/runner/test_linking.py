"""Programs that XLA compiles before their kernels are built."""

import logging
from concurrent import futures

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl import lanes
from jaxrl.lanes import kernel
from jaxrl.lanes.backend import cpu
from jaxrl.runner.compilation import executable_cache
from jaxrl.runner.parallel.sharding import DeviceLayout

X = np.float32([[1, 2, 3], [4, 5, 6]])


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("JAXRL_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(kernel, "fallbacks", set())
    monkeypatch.setattr(executable_cache, "_are_sources_unchanged", lambda _: False)


@pytest.fixture
def compile_kernel(request):
    def compile_kernel(function):
        vectorized = lanes.vectorize(function, key=request.node.name, results_like=lambda x: x)
        workers = DeviceLayout(jax.devices("cpu")[:2])
        return workers.compile(jax.vmap(vectorized), X, title="the test")

    return compile_kernel


def double(x):
    return 2 * x


def test_xla_finishes_before_the_kernel_is_traced(compile_kernel):
    traces = []
    program = compile_kernel(lambda x: traces.append(x) or 2 * x)
    program._compiled.result()
    assert not traces
    np.testing.assert_array_equal(program(X), 2 * X)


def test_an_unsupported_kernel_falls_back_to_vmap(compile_kernel, caplog):
    program = compile_kernel(lambda x: (2 * x.astype(jnp.float16)).astype(x.dtype))
    np.testing.assert_array_equal(program(X), 2 * X)
    assert caplog.text.count("plain vmap") == 1


def test_without_a_key_an_unsupported_kernel_is_found_before_xla_runs(monkeypatch):
    monkeypatch.setattr(cpu.Cpu, "declare", lambda *_: pytest.fail("declared"))
    vectorized = lanes.vectorize(lambda x: 2 * x.astype(jnp.float16))
    program = DeviceLayout(jax.devices("cpu")[:2]).compile(jax.vmap(vectorized), X)
    np.testing.assert_array_equal(program(X), 2 * X)


def test_without_a_key_only_llvm_is_deferred(tmp_path):
    program = DeviceLayout(jax.devices("cpu")[:2]).compile(jax.vmap(lanes.vectorize(double)), X)
    assert not (tmp_path / "kernels").exists()
    np.testing.assert_array_equal(program(X), 2 * X)


def test_an_interrupted_build_can_be_repeated(compile_kernel):
    def interrupt(x):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        compile_kernel(interrupt).wait()
    np.testing.assert_array_equal(compile_kernel(double)(X), 2 * X)


def test_only_a_cold_start_logs_its_stages(compile_kernel, caplog, monkeypatch):
    monkeypatch.setattr(DeviceLayout, "_get_program_name", lambda *_: "name")
    with caplog.at_level(logging.INFO, "jaxrl"):
        for _ in range(2):
            compile_kernel(double).wait()
    assert [message.strip() for message in caplog.messages] == [
        "XLA: compiling the test.",
        "Kernel double: tracing.",
        "Kernel double: expanding to scalar operations.",
        "Kernel double: compiling 1 operations with LLVM.",
    ]


def test_a_slow_program_without_a_cache_key_is_logged(caplog, monkeypatch):
    pending = futures.wait([futures.Future()], timeout=0)
    monkeypatch.setattr(futures, "wait", lambda *_: pending)
    with caplog.at_level(logging.INFO, "jaxrl"):
        program = DeviceLayout(jax.devices("cpu")[:2]).compile(double, X, title="the test")
        assert not caplog.messages
        program.wait()
    assert caplog.messages == ["  XLA: compiling the test."]


def test_a_stored_executable_holds_its_kernel(compile_kernel, monkeypatch):
    monkeypatch.setattr(DeviceLayout, "_get_program_name", lambda *_: "name")
    monkeypatch.setattr(executable_cache, "_are_sources_unchanged", lambda _: True)
    compile_kernel(double).wait()
    symbols = []
    monkeypatch.setattr(cpu.Cpu, "register", lambda _, code, symbol: symbols.append(symbol))
    program = compile_kernel(double)
    program.wait()
    assert len(symbols) == 1
