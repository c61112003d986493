import re

import jax
import jax.numpy as jnp

from jaxrl import lanes


def test_a_kernels_ir_is_written_on_request(tmp_path, monkeypatch):
    def halve_until_small(x):
        return jax.lax.while_loop(lambda x: x > 1.25, lambda x: x * 0.5, x)

    monkeypatch.setenv("JAXRL_DUMP_IR", str(tmp_path))
    assert jax.vmap(lanes.vectorize(halve_until_small))(jnp.array([8.0])) == 1
    text = (tmp_path / "halve_until_small.txt").read_text()
    pattern = (
        r"input 0: (%\d+)\n.*loop:\n  (%\d+): float32 = loop_phi \1, .*while any .* mul .*0\.5"
    )
    assert re.match(rf"{pattern}.*output 0: \2\n$", text, re.DOTALL), text
