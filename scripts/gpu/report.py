"""Formats the GPU benchmark's results as Markdown tables."""

import math
import re
import statistics
from collections.abc import Iterable, Iterator
from typing import Any

from measure.table import format_median

from gpu import jobs

Result = dict[str, Any]
Results = dict[str, Result]  # Of the jobs that succeeded, by name.
Row = tuple[str, ...]

_MISSING = "not measured"
_SECTION = re.compile(r"(<!-- results: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


def update_page(page: str, results: dict[str, Any]) -> str:
    """Rewrites what stands between each `<!-- results: PART -->` and `<!-- end -->`."""
    return _SECTION.sub(lambda x: f"{x[1]}{format_part(x[2], results[x[2]])}\n{x[3]}", page)


def format_part(part: str, entry: dict[str, Any]) -> str:
    succeeded = {name: result for name, result in entry["jobs"].items() if "error" not in result}
    header, *rows = _TABLES[part](succeeded)
    lines = (f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))
    return "\n".join([*lines, "", f"{entry['machine']}."])


def get_seconds_to(target: float, run: Result) -> float:
    """Until an evaluation first reaches `target`; infinity if none does."""
    return next((seconds for seconds, score in run["curve"] if score >= target), math.inf)


def _select(results: Results, selected_jobs: Iterable[Any]) -> list[Result]:
    return [results[job.name] for job in selected_jobs if job.name in results]


def _get_training_rate(run: Result) -> float:
    return run["steps"] / run["train_seconds"]


def _get_eval_share(run: Result) -> float:
    return run["eval_seconds"] / run["seconds"]


def _summarize(format_spec: str, *samples: Iterable[float]) -> list[str]:
    """Each sample's median and range."""
    return [
        format_median(x, format_spec).replace("inf", "never") if x else _MISSING
        for x in map(list, samples)
    ]


def _compare(numerators: list[float], denominators: list[float]) -> str:
    """The ratio of the medians, if there is one."""
    if not (numerators and denominators and statistics.median(denominators)):
        return ""
    ratio = statistics.median(numerators) / statistics.median(denominators)
    return f"{ratio:,.1f}x" if 0 < ratio < math.inf else ""


def _tabulate_hopper(results: Results) -> Iterator[Row]:
    runs, target = _select(results, jobs.make_seed_jobs("hopper")), jobs.HOPPER_TARGET
    yield "Measure", "jaxrl"
    for measure, get_value, format_spec in (
        (f"Seconds to a return of {target:,}", lambda x: get_seconds_to(target, x), ".1f"),
        ("Steps/s of training", _get_training_rate, ",.0f"),
        (
            "Steps/s with evaluations and the checkpoint",
            lambda x: x["steps"] / x["seconds"],
            ",.0f",
        ),
        ("Evaluation's share of the run", _get_eval_share, ".1%"),
        ("Return of the best policy", lambda x: x["final_return"], ",.0f"),
    ):
        yield measure, *_summarize(format_spec, map(get_value, runs))
    counts = [x["launch_count"] for x in _select(results, [jobs.LAUNCH_JOB])]
    yield "Kernels in one rollout and update", *_summarize(",", counts)


def _tabulate_learners(results: Results) -> Iterator[Row]:
    yield "Settings", "First training return", "Final return", "The checkpoint on a CPU"
    for name in jobs.LEARNERS:
        run, columns = results.get(name), ("first_return", "final_return", "cpu_return")
        yield f"`{name}`", *(f"{run[column]:,.1f}" if run else _MISSING for column in columns)


def _tabulate_physics(results: Results) -> Iterator[Row]:
    yield "Model", "jaxrl", "MuJoCo Warp", "Ratio", "MJX under `vmap`", "Ratio", "Error from C"
    for model in reversed(jobs.MODELS):
        cells, rates, errors = [], [], []
        for engine in jobs.BATCH_SIZES:
            run = results.get(jobs.make_physics_job(model, engine).name)
            size, rate = max(run["steps_per_second"].items(), key=lambda x: x[1]) if run else (0, 0)
            rates.append(rate)
            cells.append(f"{rate:,} at {int(size):,}" if run else _MISSING)
            cells += [_compare(rates[:1], [rate])] if engine != "lanes" else []
            errors.append(f"{run['median_qvel_error']:.0e}" if run else "none")
        yield model, *cells, "; ".join(errors)


def _tabulate_races(results: Results) -> Iterator[Row]:
    yield "Task", "Measure", "jaxrl", "Peer", "Ratio"
    for task, target in jobs.RACE_TARGETS.items():
        job_groups = jobs.make_seed_jobs(task), [jobs.make_peer_job(task)]
        ours, peers = (_select(results, group) for group in job_groups)
        if peers and math.isinf(target):
            target = max(score for _, score in peers[0]["curve"])
        times = [[get_seconds_to(target, run) for run in group] for group in (ours, peers)]
        rates = [[_get_training_rate(run) for run in group] for group in (ours, peers)]
        for row in (
            (
                f"Seconds to a return of {target:,.0f}",
                *_summarize(".1f", *times),
                _compare(*times[::-1]),
            ),
            ("Steps/s of training", *_summarize(",.0f", *rates), _compare(*rates)),
            (
                "Return of the best policy",
                *_summarize(",.1f", [x["final_return"] for x in ours]),
                "",
                "",
            ),
            (
                "Evaluation's share of the run",
                *_summarize(".1%", map(_get_eval_share, ours)),
                "",
                "",
            ),
        ):
            yield f"`{task}`", *row


def _tabulate_variants(results: Results) -> Iterator[Row]:
    columns = [(x, size) for x in jobs.VARIANT_MODELS for size in jobs.BATCH_SIZES["lanes"]]
    yield "Change", *(f"{model}, {size:,}" for model, size in columns)
    for variant in jobs.VARIANTS:
        cells = []
        for model, size in columns:
            run = results.get(jobs.make_physics_job(model, "lanes", variant).name)
            cells.append(f"{run['steps_per_second'][str(size)] / 1e6:.1f}" if run else _MISSING)
        yield ", ".join(f"`{name}={x}`" for name, x in variant.items()) or "None", *cells


def _tabulate_assembly(results: Results) -> Iterator[Row]:
    yield (
        "Model",
        "PTX, MB",
        "Outlined",
        "Registers",
        "Stack, bytes",
        "Spill stores, bytes",
        "ptxas, s",
    )
    for model, run in results.items():
        counts = run["register_count"], run["stack_bytes"], run["spill_store_bytes"]
        size, is_outlined = f"{run['ptx_bytes'] / 1e6:.1f}", "yes" if run["is_outlined"] else "no"
        yield model, size, is_outlined, *(f"{x:,}" for x in counts), f"{run['seconds']:.0f}"


_TABLES = {
    "assembly": _tabulate_assembly,
    "hopper": _tabulate_hopper,
    "learners": _tabulate_learners,
    "physics": _tabulate_physics,
    "races": _tabulate_races,
    "variants": _tabulate_variants,
}
