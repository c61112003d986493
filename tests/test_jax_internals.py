"""One test for each unstable name, which fails when a JAX release removes or changes it."""

import importlib.metadata
import mmap
import os
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import jaxlib
import numpy as np
import pytest
from jax.extend import core

from jaxrl import jax_internals
from jaxrl.settings.errors import RunError

X = np.float32([1, 2, 3])


@pytest.fixture(autouse=True)
def use_cpu():
    with jax.default_device(jax.devices("cpu")[0]):
        yield


@pytest.fixture
def double_p():
    primitive = core.Primitive("double")
    primitive.multiple_results = True
    primitive.def_abstract_eval(lambda x, y: [x])
    jax_internals.register_lowering(primitive, lambda x, y: [2 * x + y])
    return primitive


def run_python(script, **variables):
    command, environment = [sys.executable, "-c", script], os.environ | variables
    return subprocess.run(command, capture_output=True, text=True, check=True, env=environment)


def has_string(directory, text):
    """Whether a shared library under `directory` contains `text`."""
    for path in Path(directory).rglob("*.so"):
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as content:
            if content.find(text.encode()) >= 0:
                return True
    return False


def trace_scan(unroll=1):
    def accumulate(carry, xs):
        return jax.lax.scan(lambda carry, x: (carry + x, 2 * x), carry, xs, unroll=unroll)

    (equation,) = jax.make_jaxpr(accumulate)(np.zeros(7, np.float32), X).eqns
    return equation


def run_failing_callback():
    def fail(x):
        raise RunError("The callback failed.")

    with pytest.raises((jax.errors.JaxRuntimeError, ValueError)) as caught:
        jax.block_until_ready(jax.jit(lambda x: jax.pure_callback(fail, X, x))(X))
    return caught.value


def test_register_lowering(double_p):
    assert jax.jit(double_p.bind)(X, X)[0].tolist() == [3, 6, 9]


def test_register_jvp(double_p):
    jax_internals.register_jvp(double_p, lambda x, dx: (double_p.bind(*x), [2 * dx[0] + dx[1]]))
    assert jax.jit(jax.grad(lambda x: double_p.bind(x, jnp.float32(1))[0]))(1.0) == 2


def test_register_batching(double_p):
    jax_internals.register_batching(double_p, lambda arguments: double_p.bind(*arguments))
    (result,) = jax.jit(jax.vmap(double_p.bind, (1, None)))(X[None], X[:1])
    assert result.tolist() == [[3], [5], [7]]


def test_is_tracer():
    assert jax.jit(jax_internals.is_tracer)(X)
    assert not jax_internals.is_tracer(jnp.asarray(X))


def test_evaluate_jaxpr():
    traced = jax.make_jaxpr(lambda x: x + X)(X)
    assert jax_internals.evaluate_jaxpr(traced.jaxpr, traced.consts, X)[0].tolist() == [2, 4, 6]


def test_eliminate_dead_code():
    traced = jax.make_jaxpr(lambda x, y: (x + 1, y + 1))(X, X)
    pruned, is_input_used = jax_internals.eliminate_dead_code(traced.jaxpr, [False, True])
    assert (len(pruned.eqns), is_input_used) == (1, [False, True])


def test_remove_unrolling():
    assert jax_internals.remove_unrolling(trace_scan(unroll=3)).params["unroll"] == 1


def test_list_allocated_results_omits_the_carry():
    assert [x.shape for x in jax_internals.list_allocated_results(trace_scan())] == [(3,)]


def test_materialized_primitive_names():
    primitives = jax.lax.dot_general_p, jax.lax.conv_general_dilated_p, trace_scan().primitive
    assert tuple(x.name for x in primitives) == jax_internals.MATERIALIZED_PRIMITIVES


def test_allocate_buffer_op():
    traced = jax.jit(lambda: jax.lax.empty((3,), np.float32)).trace()
    assert jax_internals.ALLOCATE_BUFFER_OP in str(
        jax_internals.lower_without_library_calls(traced)
    )


def test_sharding_constraint_op():
    mesh = jax.sharding.Mesh(np.array(jax.devices("cpu")[:2]), "axis")
    sharding = jax.NamedSharding(mesh, jax.P())
    lowered = jax.jit(lambda x: jax.lax.with_sharding_constraint(x, sharding)).lower(X)
    assert jax_internals.SHARDING_CONSTRAINT_OP in lowered.as_text()


def test_lower_without_library_calls():
    traced = jax.jit(jnp.linalg.cholesky).trace(np.diag(X))
    text = str(jax_internals.lower_without_library_calls(traced))
    assert "stablehlo.cholesky" in text
    assert "custom_call" not in text


def test_list_used_arguments_tells_identical_programs_apart():
    functions = lambda x, y: x + 1, lambda x, y: y + 1
    first, second = (jax_internals.list_used_arguments(jax.jit(f).lower(X, X)) for f in functions)
    assert len(first) == len(second) == 1
    assert first != second


def test_has_python_callback():
    with_callback = jax.jit(lambda x: jax.debug.print("{}", x)).lower(X)
    assert jax_internals.has_python_callback(with_callback.as_text())
    assert not jax_internals.has_python_callback(jax.jit(jnp.sin).lower(X).as_text())


def test_xla_accepts_the_cpu_compiler_options():
    compiled = jax.jit(jnp.negative).lower(X).compile(jax_internals.get_cpu_compiler_options(2))
    assert compiled(X).tolist() == [-1, -2, -3]


def test_the_disabled_pass_exists():
    """XLA ignores an unknown pass name."""
    name = jax_internals.get_cpu_compiler_options(2)["xla_disable_hlo_passes"]
    assert has_string(jaxlib.__path__[0], name)


def test_has_device_count_flag(monkeypatch):
    monkeypatch.setenv("XLA_FLAGS", "--xla_force_host_platform_device_count=3")
    assert jax_internals.has_device_count_flag()
    assert run_python("import jax; print(len(jax.devices('cpu')))").stdout == "3\n"


def test_get_jaxlib_version():
    assert jax_internals.get_jaxlib_version() == importlib.metadata.version("jaxlib")


def test_make_ptx_call_lowers():
    call = jax_internals.make_ptx_call([jax.ShapeDtypeStruct((3,), np.float32)], {"grid_x": "4"})
    text = jax.jit(call).trace(X).lower(lowering_platforms=("cuda",)).as_text()
    assert "__gpu$xla.gpu.ptx" in text
    assert 'backend_config = "{grid_x = 4}"' in text


def test_the_ptx_call_target_exists():
    plugins = pytest.importorskip("jax_plugins", reason="needs JAX's CUDA plugin")
    assert any(has_string(directory, "__gpu$xla.gpu.ptx") for directory in plugins.__path__)


def test_an_executable_that_calls_lapack_loads_in_a_new_process(tmp_path):
    compiled = jax.jit(jnp.linalg.eigvalsh).lower(np.diag(X)).compile()
    (tmp_path / "executable").write_bytes(jax_internals.serialize_executable(compiled))
    script = f"""
import pathlib, jax, numpy as np
from jaxrl import jax_internals
serialized = pathlib.Path({str(tmp_path)!r}, "executable").read_bytes()
trees = jax.tree.structure(((0,), {{}})), jax.tree.structure(0)
compiled = jax_internals.load_cpu_executable(serialized, *trees, jax.devices("cpu")[:1])
print(compiled(np.diag(np.float32([5, 4, 6]))).tolist())
"""
    assert run_python(script).stdout == "[4.0, 5.0, 6.0]\n"


def test_reset_compilation_cache_and_parse_corrupt_entry_warning(tmp_path):
    script = f"""
import pathlib, warnings, jax
from jaxrl import jax_internals
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
for name in ("first", "second"):
    directory = pathlib.Path({str(tmp_path)!r}, name)
    jax.config.update("jax_compilation_cache_dir", str(directory))
    jax_internals.reset_compilation_cache()
    jax.clear_caches()
    jax.numpy.negative(1.0)
(entry,) = directory.iterdir()
entry.write_bytes(b"corrupt")
jax.clear_caches()
with warnings.catch_warnings(record=True) as caught:
    jax.numpy.negative(1.0)
pattern = jax_internals.parse_corrupt_entry_warning(str(caught[0].message))
print(list(directory.glob(pattern)) == [entry])
"""
    assert run_python(script).stdout == "True\n"


def test_all_gather_across_processes():
    assert jax_internals.all_gather_across_processes(X).tolist() == [[1, 2, 3]]


def test_is_collective_error():
    """tests/runner/test_hosts.py provokes the real error, by killing a process."""
    message = "Gloo all-reduce failed"
    assert has_string(jaxlib.__path__[0], message)
    assert jax_internals.is_collective_error(RuntimeError(message))


def test_is_out_of_memory():
    with pytest.raises(jax.errors.JaxRuntimeError) as caught:
        jnp.zeros((2**30, 2**30), np.uint8).block_until_ready()  # Exceeds any address space.
    assert jax_internals.is_out_of_memory(caught.value)


def test_get_callback_logger(caplog, monkeypatch):
    monkeypatch.setattr(jax_internals.get_callback_logger(), "filters", [])  # An engine adds one.
    run_failing_callback()
    assert [x.name for x in caplog.records] == [jax_internals.get_callback_logger().name]


def test_find_callback_error():
    error = run_failing_callback()
    assert jax_internals.find_callback_error(error, RunError) == "The callback failed."
    assert jax_internals.find_callback_error(error, KeyError) is None


def test_clear_runtime_tokens():
    from jax._src import dispatch

    jax.jit(lambda: jax.debug.callback(lambda: None, ordered=True))()
    assert dispatch.runtime_tokens.current_tokens
    jax_internals.clear_runtime_tokens()
    assert not dispatch.runtime_tokens.current_tokens


def test_make_buffer_callback():
    def write_double(context, result, x):
        np.asarray(result)[...] = 2 * np.asarray(x)

    result_type = jax.ShapeDtypeStruct((), np.float32)
    callback = jax_internals.make_buffer_callback(write_double, result_type, "broadcast_all")
    assert jax.jit(jax.vmap(callback))(X).tolist() == [2, 4, 6]
