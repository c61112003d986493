"""The GPU benchmark's scheduler and report, which need no GPU."""

import json
import textwrap
from pathlib import Path

import pytest
from gpu import jobs, launches, report, scheduler
from gpu.scheduler import Job

WORKER = """
import pathlib, sys, time
from gpu import scheduler

mode, counter = sys.argv[1], pathlib.Path(sys.argv[2])
if mode == "crash":
    sys.exit("the reason")
while mode == "busy":
    with counter.open("a") as file:
        file.write(".")
    time.sleep(0.001)
while not counter.exists():
    time.sleep(0.01)
scheduler.wait_for_exclusive_use()
size = counter.stat().st_size
time.sleep(0.2)
scheduler.report_result(growth=counter.stat().st_size - size)
"""


def test_other_workers_are_suspended_while_one_is_timed(tmp_path, monkeypatch):
    (tmp_path / "worker.py").write_text(WORKER)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    modes = "busy", "timed", "crash", "timed"
    queued = [Job(str(n), "worker", (x, str(tmp_path / "counter"))) for n, x in enumerate(modes)]
    results = {job.name: x for job, x in scheduler.run_jobs(queued, 2, timeout_seconds=5)}
    assert results["1"] == results["3"] == {"growth": 0}
    assert results["2"] == {"error": "exit status 1:\nthe reason\n"}
    assert results["0"] == {"error": "not finished within the timeout of 5 s"}


def test_launches_are_multiplied_by_trip_counts():
    hlo_text = textwrap.dedent("""\
        %inner (p: f32[]) -> f32[] {
          %p = f32[] parameter(0)
          %a = f32[] fusion(%p), kind=kLoop
          ROOT %b = (f32[], s8[4]) custom-call(%a)
        }
        %update (p: f32[]) -> f32[] {
          %c = f32[] copy(%p)
          ROOT %w = f32[] while(%c), body=%inner, backend_config={"known_trip_count":{"n":"16"}}
        }
        ENTRY %main (p: f32[]) -> f32[] {
          %once = f32[] fusion(%p), kind=kLoop
          ROOT %w.1 = f32[] while(%once), body=%update
        }
    """)
    assert launches.count_launches(hlo_text) == 1 + 16 * 2


@pytest.mark.parametrize(
    ("last_score", "expected"),
    [(900, "| 2.0 (1.0 to 3.0) | 20.0 | 10.0x |"), (899, "| never (never to never) | 20.0 |  |")],
)
def test_a_race_is_to_the_peers_best_return(last_score, expected):
    run = {"steps": 10, "train_seconds": 1, "seconds": 1, "eval_seconds": 0, "final_return": 0}
    results = {
        job.name: run | {"curve": [[0.5, 100], [seconds, last_score]]}
        for seconds, job in enumerate(jobs.make_seed_jobs("brax/ant"), 1)
    }
    peer_curve = [[10, 500], [20, 900], [30, 800]]
    results[jobs.make_peer_job("brax/ant").name] = run | {"curve": peer_curve}
    table = report.format_part("races", {"machine": "", "jobs": results})
    assert f"| `brax/ant` | Seconds to a return of 900 {expected}" in table


def test_the_benchmarks_page_shows_the_stored_results():
    docs = Path(__file__).parents[2] / "docs"
    page, results = (
        (docs / "benchmarks.md").read_text("utf-8"),
        json.loads((docs / "gpu_results.json").read_text()),
    )
    assert all(f"<!-- results: {part} -->" in page for part in results)
    assert report.update_page(page, results) == page
