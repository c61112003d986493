"""The keys of compiled programs, and zero-size arrays under `pmap`."""

import functools
import os

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl.algos  # noqa: F401  It registers the settings as pytrees.
from jaxrl.runner.compilation import executable_cache, xla_cache
from jaxrl.runner.compilation.fingerprints import describe_function
from jaxrl.runner.configuration import composition
from jaxrl.runner.parallel.sharding import DeviceLayout
from jaxrl.settings.fields import walk


def multiply(factor, x):
    return factor * x


def make_multiplier(factor):
    return lambda x: factor * x


@pytest.mark.parametrize("bind", [functools.partial(functools.partial, multiply), make_multiplier])
def test_functions_with_one_name_get_distinct_programs(bind, tmp_path, monkeypatch):
    monkeypatch.setenv("JAXRL_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(executable_cache, "_are_sources_unchanged", lambda _: True)
    monkeypatch.setattr(executable_cache.kernel, "fallbacks", set())
    workers, x = DeviceLayout(jax.devices()[:1], cache_key="run"), np.float32([1])
    results = [workers.compile(bind(factor), x)(x).item() for factor in (2, 3, 2)]
    assert results == [2, 3, 2]
    assert len(list((tmp_path / "shortcuts").iterdir())) == 2


def test_a_function_that_captures_an_opaque_value_has_no_key():
    assert describe_function(make_multiplier(object())) is None
    first, second = (describe_function(make_multiplier(np.arange(5000) == x)) for x in (2000, 2001))
    assert first != second


def test_the_key_omits_only_the_declared_settings():
    def describe(*overrides):
        return executable_cache.describe_settings(
            composition.compose(composition.parse(overrides), "cpu")
        )

    omitted = {key for key, _, _ in walk(composition.compose({}, "cpu"))} - describe().keys()
    assert {key for key in omitted if not key.startswith(("log.", "checkpoint."))} == {
        *("seed", "num_seeds", "grid", "total_steps", "preset", "init_from", "eval.every")
    }
    assert describe("seed=1", "algo.lr=0.5", "log.every=9") == describe()
    assert describe("eval.episodes=3") != describe() != describe("algo.critic_lr=0.5")


def test_zero_size_arguments_and_constants_compile_on_several_devices():
    """Either one, as an operand of `pmap`'s manual computation, crashes Shardy."""

    def add_empty_sums(empty, x):
        return empty, x + empty.sum() + jnp.array([], bool).all()

    arguments = np.zeros((2, 0), np.float32), np.float32([1, 5])
    empty, total = DeviceLayout(jax.devices()[:2]).compile(add_empty_sums, *arguments)(*arguments)
    assert (empty.shape, total.tolist()) == ((2, 0), [2, 6])


def test_new_xla_entries_evict_old_ones(tmp_path, monkeypatch):
    monkeypatch.setenv("JAXRL_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("JAXRL_CACHE_MAX_GB", "1e-4")
    old_entry = tmp_path / "xla" / f"jit_old-{'0' * 64}-cache"
    old_entry.parent.mkdir()
    old_entry.write_bytes(bytes(100_000))
    os.utime(old_entry, (1, 1))
    with xla_cache.use_disk_cache():
        jax.jit(multiply)(2.0, 3.0)
    assert [path.name.partition("-")[0] for path in old_entry.parent.iterdir()] == ["jit_multiply"]
