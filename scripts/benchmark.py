"""Times jaxrl and its peers in turn on this machine's CPU, and prints the ratios as Markdown.

usage: python scripts/benchmark.py [PART ...]

With no part, it runs them all, which takes hours. Run it from a checkout's root, on an otherwise
idle machine. With JAXRL_BASELINE=DIR, the part cold_starts compares with the checkout in DIR.
"""

import os

import jax
from measure import (
    arithmetic,
    baselines,
    board,
    cold_start,
    engines,
    learners,
    locomotion,
    off_policy,
    q_learning,
    robots,
    table,
    teams,
    usage,
)

import jaxrl

if __name__ == "__main__":
    jax.config.update("jax_num_cpu_devices", os.cpu_count())
    modules = (
        *(board, usage, arithmetic, cold_start, engines, robots, locomotion, learners, teams),
        *(off_policy, baselines, q_learning),
    )
    parts = [part for module in modules for part in module.PARTS]
    table.run_parts(parts, f"{os.cpu_count()} cores, {jaxrl.lanes.vector_width()} lanes", __doc__)
