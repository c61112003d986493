"""Counts the kernels that one rollout and update launch, from XLA's compiled program.

usage: python -m gpu.launches SETTING=VALUE ...
"""

import re
import sys

from gpu import scheduler

_COMPUTATION = re.compile(r"^(?:ENTRY )?%(\S+) \([^\n]*\{\n(.*?)^\}", re.DOTALL | re.MULTILINE)
_OPCODE = re.compile(r" = .*? ([a-z-]+)\(")
_NO_LAUNCH = "parameter", "constant", "tuple", "get-tuple-element", "bitcast", "fusion-done"


def count_launches(hlo_text: str) -> int:
    """In one iteration of the entry computation's loop. Unknown trip counts count as 1."""
    computations = dict(_COMPUTATION.findall(hlo_text))

    def count_instruction(line: str) -> int:
        if (opcode := _OPCODE.search(line)[1]) != "while":
            return int(opcode not in _NO_LAUNCH)
        body = computations[re.search(r"body=%([\w.-]+)", line)[1]]
        trip_count = re.search(r'"known_trip_count":\{"n":"(\d+)"', line)
        return int(trip_count[1] if trip_count else 1) * sum(
            map(count_instruction, body.splitlines())
        )

    entry = computations[re.search(r"^ENTRY %(\S+)", hlo_text, re.MULTILINE)[1]]
    return sum(count_instruction(line) for line in entry.splitlines() if " while(" in line)


def main(*overrides: str) -> None:
    import jax

    from jaxrl import envs
    from jaxrl.runner.configuration import composition
    from jaxrl.runner.parallel.sharding import AXIS
    from jaxrl.runner.training import train_step, validation

    settings = composition.compose(composition.parse(overrides), "accelerator")
    job = train_step.Job(settings, envs.from_config(settings.env), {})
    run_chunk = jax.shard_map(
        lambda state, update_count: train_step.run_chunk(job, state, update_count),
        mesh=jax.sharding.Mesh(jax.devices()[:1], AXIS),
        in_specs=jax.P(),
        out_specs=jax.P(),
        check_vma=False,
    )
    compiled = jax.jit(run_chunk).lower(validation.trace_train_step(job)[1], 1).compile()
    scheduler.report_result(launch_count=count_launches(compiled.as_text()))


if __name__ == "__main__":
    main(*sys.argv[1:])
