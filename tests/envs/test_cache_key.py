"""What the physics kernel's cache key depends on."""

import jax
import pytest

from jaxrl.envs.robots import cache_key


@pytest.mark.parametrize(
    ("name", "is_in_key"),
    [
        ("envs/robots/new_module.py", True),
        ("ops/trees.py", True),
        ("envs/robots/gymnasium_v5.py", False),
        ("algos/ppo.py", False),
    ],
)
def test_every_source_file_is_in_the_key_unless_excluded(tmp_path, name, is_in_key):
    before = cache_key.hash_code(tmp_path)
    (tmp_path / name).parent.mkdir(parents=True)
    (tmp_path / name).write_text("GRAVITY = 1\n")
    assert cache_key.hash_code(tmp_path) == before  # A process reads the sources once.
    cache_key.hash_code.cache_clear()
    assert (cache_key.hash_code(tmp_path) != before) == is_in_key


def test_every_jax_option_is_in_the_key_unless_excluded():
    default = cache_key.describe_jax_options()
    for context, is_in_key in [
        (jax.enable_x64(True), True),
        (jax.numpy_dtype_promotion("strict"), True),
        (jax.log_compiles(True), False),
    ]:
        with context:
            assert (cache_key.describe_jax_options() != default) == is_in_key
