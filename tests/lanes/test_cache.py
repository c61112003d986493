import os

import jax
import numpy as np
import pytest

from jaxrl import UserError, lanes
from jaxrl.lanes import cache
from jaxrl.lanes.kernel import Kernel

X = np.float32([1, 2, 3])


@pytest.fixture
def kernels(tmp_path, monkeypatch):
    monkeypatch.setenv("JAXRL_CACHE_DIR", str(tmp_path))
    return tmp_path / "kernels"


@pytest.fixture
def builds(kernels, monkeypatch):
    """The kernels that were compiled, and not loaded from disk."""
    built, program = [], Kernel.build_program
    monkeypatch.setattr(Kernel, "build_program", lambda self: built.append(self) or program(self))
    return built


def run(function, **options):
    return jax.vmap(lanes.vectorize(function, **options))(X).tolist()


def test_an_equal_function_loads_from_disk(builds, kernels):
    assert run(lambda x: x + 1) == run(lambda y: y + 1) == [2, 3, 4]
    assert len(builds) == len(list(kernels.iterdir())) == 1
    assert kernels.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("size", [1, 5000])  # Printers like to abbreviate long constants.
def test_editing_a_closed_over_constant_rebuilds(builds, size):
    table = np.arange(size, dtype=np.float32)

    def function(x):
        return x + jax.numpy.asarray(table)[size // 2]

    assert run(function)[0] == 1 + size // 2
    table = table.copy()
    table[size // 2] = -7
    assert run(function)[0] == -6
    assert len(builds) == 2


def test_editing_a_called_function_rebuilds(builds):
    helpers = {"scale": lambda x: 2 * x}

    def function(x):
        return helpers["scale"](x) + 1

    assert run(function) == [3, 5, 7]
    helpers["scale"] = lambda x: x * x
    assert run(function) == [2, 5, 10]
    assert len(builds) == 2


def test_an_explicit_key_skips_tracing(builds):
    def untraceable(x):
        raise AssertionError("traced")

    assert run(lambda x: x + 1, key="one", results_like=lambda x: x) == [2, 3, 4]
    assert run(untraceable, key="one", results_like=lambda x: x) == [2, 3, 4]
    assert run(lambda x: x + 2, key="two", results_like=lambda x: x) == [3, 4, 5]


def test_wrong_results_like_is_rejected(kernels):
    with pytest.raises(ValueError, match="results_like"):
        run(lambda x: jax.numpy.stack([x, x]), key="pair", results_like=lambda x: x)


@pytest.mark.parametrize(
    "corrupt", [lambda data: b"", lambda data: data[:-9], lambda data: data[::-1]]
)
def test_a_corrupt_kernel_is_rebuilt(builds, kernels, corrupt):
    run(lambda x: x + 1)
    (path,) = kernels.iterdir()
    original = path.read_bytes()
    path.write_bytes(corrupt(original))
    assert run(lambda x: x + 1) == [2, 3, 4]
    assert path.read_bytes() == original


def test_an_unwritable_cache_only_logs_a_warning(kernels, caplog):
    kernels.write_text("a file where the directory should be")
    assert run(lambda x: x + 1) == [2, 3, 4]
    assert "not cached" in caplog.text


def test_the_least_recently_used_entry_is_evicted(kernels, monkeypatch):
    monkeypatch.setenv("JAXRL_CACHE_MAX_GB", "2.5e-6")  # Two entries.
    for timestamp, key in enumerate("ab", 1):
        cache.store("kernels", key, bytes(1000))
        os.utime(cache._get_path("kernels", key), (timestamp, timestamp))
    (kernels / "notes.txt").write_bytes(bytes(5000))
    cache.load("kernels", "a")
    cache.store("executables", "c", bytes(1000))
    assert cache.load("kernels", "b") is None
    assert cache.load("kernels", "a") == cache.load("executables", "c") == bytes(1000)
    assert (kernels / "notes.txt").exists()


def test_only_the_first_write_scans_a_cache_below_its_limit(kernels, monkeypatch):
    scans, evict_entries = [], cache.evict_entries
    monkeypatch.setattr(cache, "evict_entries", lambda x: scans.append(x) or evict_entries(x))
    for key in "abc":
        cache.store("kernels", key, bytes(1000))
    assert len(scans) == 1


@pytest.mark.parametrize("text", ["2GB", "-1", "nan"])
def test_an_invalid_size_limit_is_rejected(monkeypatch, text):
    monkeypatch.setenv("JAXRL_CACHE_MAX_GB", text)
    with pytest.raises(UserError, match="JAXRL_CACHE_MAX_GB"):
        cache.get_max_bytes()
