"""`python -m jaxrl.compare`, on synthetic and stored run directories."""

import csv
import dataclasses
import functools
import io
import json
import shutil
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from jaxrl import UserError
from jaxrl.compare import compare
from jaxrl.runner.configuration import composition
from jaxrl.runner.storage.run_directory import RunDirectory, format_yaml, read_configs

STORED_RUNS = Path(__file__).parent / "stored_runs"
STEPS = 1024


@functools.cache
def build_config(overrides):
    defaults = f"env=cartpole preset=none total_steps={STEPS} num_envs=8 algo.rollout_steps=16"
    return composition.compose(composition.parse(f"{defaults} {overrides}".split()), "cpu")


def write_run(path, score, overrides="", seed=0, step=STEPS, is_finished=True, **evaluation):
    """An earlier evaluation is higher than `score` by 1000, and the summary's by 100."""
    run = RunDirectory(Path(path))
    run.path.mkdir(parents=True)
    config = dataclasses.replace(build_config(overrides), seed=seed)
    (run.path / "config.yaml").write_text(format_yaml(config))
    evaluation = {"episodes": 4, "diverged_episodes": 0, "return_mean": score} | evaluation
    run.append_metrics({"step": 128, "seconds": 1, "eval_return_mean": score + 1000})
    run.append_metrics(
        {"step": step, "seconds": 2} | {f"eval_{k}": x for k, x in evaluation.items()}
    )
    if is_finished:
        summary = evaluation | {"steps": step, "return_mean": score + 100}
        (run.path / "summary.json").write_text(json.dumps(summary))
    return run


def write_seeds(path, scores, overrides=""):
    for seed, score in enumerate(scores):
        write_run(f"{path}/{seed}", score, overrides, seed)


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run_compare(capsys):
    def run(*arguments):
        compare(list(arguments))
        return capsys.readouterr()

    return run


@pytest.fixture
def read_table(run_compare):
    """Returns the given columns of the CSV's cells that have runs, and the notes."""

    def read(*arguments, columns=("iqm", "run_count")):
        table, notes = run_compare(*arguments, "format=csv")
        cells = {
            (row["algorithm"], row["task"]): tuple(row[x] and float(row[x]) for x in columns)
            for row in csv.DictReader(io.StringIO(table))
            if row["run_count"] != "0" or row["excluded_count"] != "0"
        }
        return cells, notes

    return read


def test_the_default_table_is_markdown(run_compare):
    write_seeds("runs/a", [-10, -20])
    write_run("runs/a/2", 0, seed=2, step=512, is_finished=False)
    write_run("runs/b", 0.5, "algo=a2c")
    assert run_compare("runs").out.splitlines() == [
        "| Algorithm | cartpole                           |",
        "| --------- | ---------------------------------- |",
        "| ppo       | -15.00 [-20.00, -10.00] (n=2 of 3) |",
        "| a2c       | 0.5000 (n=1)                       |",
        "",
        "return_mean at the last evaluation: interquartile mean over n runs, with a 95% bootstrap "
        "interval.",
        "",
        "- Excluded runs/a/2: unfinished at step 512 of 1,024 (running, interrupted or diverged).",
        "- An interval from fewer than 10 runs is too narrow.",
    ]
    assert run_compare("runs", "rows=tasks").out.replace(" ", "").startswith("|Task|ppo|a2c|\n")


def test_the_score_is_the_last_evaluation_or_the_held_out_one(read_table):
    write_seeds("runs", [1, 2, 4, 9, 500])
    assert read_table("runs")[0] == {("ppo", "cartpole"): (5, 5)}
    assert read_table("runs", "checkpoint=best")[0] == {("ppo", "cartpole"): (105, 5)}


def test_members_are_grouped_by_the_settings_that_affect_learning(read_table):
    write_run("sweep", 999, "num_seeds=2 algo.lr=0.1")
    write_seeds("sweep/members", [1, 3], "algo.lr=0.1")
    write_run("sweep/members/2", 7, "algo.lr=0.2")
    write_run("single", 8, "algo.lr=0.1 devices=1 log.every=5", seed=2)
    assert read_table(".", "sweep", "sweep/members/../members/0")[0] == {
        ("ppo, lr=0.1", "cartpole"): (4, 3),
        ("ppo, lr=0.2", "cartpole"): (7, 1),
    }


def test_env_settings_distinguish_tasks_unless_they_apply_only_to_training(read_table):
    write_run("a", 1, "env=traffic_junction env.level=hard")
    write_run("b", 2, "env=traffic_junction algo=a2c")
    write_run("c", 3, "env=traffic_junction algo=a2c env.curriculum=false")
    assert {key for key in read_table(".")[0] if key[1] != "Aggregate"} == {
        ("ppo", "traffic_junction, level=hard"),
        ("a2c, env.curriculum=null", "traffic_junction"),
        ("a2c, env.curriculum=false", "traffic_junction"),
    }


def test_runs_without_a_final_score_are_excluded_and_listed(read_table):
    write_run("run", 0, "num_seeds=7")
    members = [f"run/members/{index}" for index in range(7)]
    write_run(members[0], 5, diverged_episodes=1)
    write_run(members[1], 99, seed=1, is_finished=False).mark_diverged("")
    write_run(members[2], 99, seed=2, is_finished=False)
    write_run(members[3], 99, seed=3, step=512)
    write_run(members[4], float("nan"), seed=4)
    write_run(members[5], 99, seed=5, diverged_episodes=4)
    (write_run(members[6], 99, seed=6).path / "metrics.jsonl").write_text("")
    write_run("unstarted", 99, "algo=a2c num_seeds=3", is_finished=False)
    cells, notes = read_table(".", columns=("iqm", "low", "run_count", "excluded_count"))
    assert cells == {("ppo", "cartpole"): (5, "", 1, 6), ("a2c", "cartpole"): ("", "", 0, 3)}
    for expected in (
        "0, 1 evaluation episodes diverged",
        "1: diverged",
        "2: unfinished at step 1,024",
        "3: stopped at step 512 of 1,024",
        "4: no finite value of return_mean",
        "5: all evaluation episodes diverged",
        "6: metrics.jsonl has no evaluation at step 1,024",
    ):
        assert f"run/members/{expected}" in notes


def test_copies_and_restarted_runs_count_once(read_table):
    write_run("aborted", 99, is_finished=False)
    write_seeds("runs", [1, 3])
    shutil.copytree("runs/1", "second_copy")
    Path("link").symlink_to("runs")
    cells, notes = read_table(".", "link", columns=("iqm", "run_count", "excluded_count"))
    assert cells == {("ppo", "cartpole"): (2, 2, 0)}
    assert "Ignored aborted: it repeats the settings and seed=0 of runs/0." in notes
    assert "Ignored second_copy: it repeats the settings and seed=1 of runs/1." in notes


def test_repeated_seeds_with_different_results_are_split_by_directory(read_table):
    write_seeds("before", [1, 3])
    write_seeds("after", [1, 5])
    cells, notes = read_table(".")
    assert cells == {("ppo, before", "cartpole"): (2, 2), ("ppo, after", "cartpole"): (3, 2)}
    assert "Split by directory: ppo on cartpole" in notes
    assert read_table("before", "after", "labels=1e-3,new")[0] == {
        ("1e-3", "cartpole"): (2, 2),
        ("new", "cartpole"): (3, 2),
    }


def test_the_aggregate_normalises_each_task_and_requires_all_tasks(read_table, run_compare):
    write_seeds("ppo/cartpole", [100, 300])
    write_seeds("ppo/pendulum", [-400, -200], "env=pendulum")
    write_seeds("a2c/cartpole", [500], "algo=a2c")
    write_seeds("a2c/pendulum", [-1000, -600], "algo=a2c env=pendulum")
    write_seeds("a3c/cartpole", [200], "algo=a3c total_steps=512")
    Path("bounds.yaml").write_text("cartpole: [0, 1e3]\npendulum: [-1000, 0]")
    for option, expected, description in (
        ("normalize=true", (0.5 + 0.75) / 2, "min-max normalised"),
        ("reference=bounds.yaml", (0.3 + 0.6) / 2, "bounds in bounds.yaml"),
        ("normalize=false", (-200 + 100) / 2, "raw scores"),
    ):
        cells, notes = read_table(".", option, columns=("iqm", "low"))
        assert cells["ppo", "Aggregate"][0] == pytest.approx(expected)
        assert cells["ppo", "Aggregate"][1] < expected
        assert cells["a2c", "Aggregate"][1] == ""  # It has one seed on cartpole.
        assert ("a3c", "Aggregate") not in cells
        assert "No aggregate for a3c: no score on pendulum." in notes
        assert "The budgets on cartpole differ, from 512 to 1,024 steps." in notes
        assert description in run_compare(".", option).out
    assert {task for _, task in read_table(".", "env=pendulum")[0]} == {"pendulum"}


def test_the_intervals_do_not_depend_on_the_order_of_the_arguments(read_table):
    write_seeds("a", [1, 4, 9, 17, 30])
    write_seeds("b", [-2, -3, -7, -20], "env=pendulum")
    read_intervals = functools.partial(read_table, columns=("low", "high"))
    assert read_intervals("a", "b")[0] == read_intervals("b", "a/3", "a")[0]


def test_stored_runs(read_table):
    cells, notes = read_table(str(STORED_RUNS), columns=["iqm"])
    assert cells["a3c", "pendulum"] == pytest.approx([-1352.7772])
    assert cells["matd3", "deception, seekers"] == pytest.approx([-125.32247])
    assert "deception are from self-play" in notes
    assert "The aggregate omits deception, seekers: its scores are all equal." in notes
    cells, _ = read_table(str(STORED_RUNS), "metric=eval_success_rate", "checkpoint=best")
    assert cells["mappo", "traffic_junction, num_agents=2"] == (0.5, 1)


def test_shared_parsing_gives_each_run_its_own_settings():
    runs = [write_run(f"{seed}-{x}", 0, x, seed) for seed in (0, 7) for x in ("", "algo=a2c")]
    runs += [write_run("last", 0, seed=2**32 - 1), RunDirectory(STORED_RUNS / "format_1")]
    assert read_configs(runs) == [run.read_config() for run in runs]


def test_the_last_record_skips_an_incomplete_line():
    run = write_run("run", 1)
    with (run.path / "metrics.jsonl").open("a") as file:
        file.write('\n{"step": 2048, "sec')
    assert run.read_last_record()["step"] == STEPS
    run.truncate_to_step(run.read_config(), 128)
    assert run.read_metrics() == [run.read_last_record()]


def test_markdown_renders_labels_literally(run_compare):
    label = r"a|b *c* _d_ e_f `g` [h](i) <b> &amp; ~~j~~ $k$ \|"
    write_run("run", 1)
    text = run_compare("run", f'labels="{label}\nβ"').out
    tokens = MarkdownIt().enable(["table", "strikethrough"]).parse(text)
    cells = [[(x.type, x.content) for x in token.children] for token in tokens if token.children]
    assert cells[2:4] == [[("text", f"{label} β")], [("text", "1.000 (n=1)")]]


def test_latex_escapes_labels_and_notes(run_compare):
    write_run("runs/0", -1)
    write_run("runs/a\n\\input", 0, seed=1, is_finished=False)
    lines = run_compare("runs", r"labels=[a] 5% & $x_1^2$ #{~} \b <--", "format=latex").out
    *_, row, _, _, _, note = lines.splitlines()
    assert row == (
        r"{[}a{]} 5\% \& \$x\_1\textasciicircum{}2\$ \#\{\textasciitilde{}\} \textbackslash{}b "
        r"\textless{}-{}- & $-1.000$ (n=1 of 2) \\"
    )
    assert note.startswith(r"% Excluded runs/a \textbackslash{}input: unfinished")


@pytest.mark.parametrize("label", ["=1+1", "+1", "-1", "@SUM(A1,A2)", " =1"])
def test_csv_neutralises_formulas_and_keeps_negative_numbers(label, run_compare):
    write_run("run", -2)
    assert run_compare("run", f'labels="{label}"', "file=table.csv").out == "table.csv\n"
    _, row = csv.reader(Path("table.csv").read_text().splitlines())
    assert row[:4] == [f"'{label}", "cartpole", "return_mean", "-2.0"]


def test_invalid_input_is_a_user_error():
    write_run("run", 1)
    write_run("unfinished", 1, is_finished=False)
    (write_run("corrupt", 1).path / "summary.json").write_text("{")
    Path("other.yaml").write_text("hopper: [0, 1]")
    Path("equal.yaml").write_text("cartpole: [1, 1]")
    Path("table.md").touch()
    for arguments, message in {
        "": "Name a run directory",
        "missing": "not a run directory",
        "unfinished": "No run has a final score .* unfinished at step",
        "corrupt": r"Cannot read .*summary\.json",
        "run --csv": "Expected key=value",
        "run metric=retrun_mean": "Did you mean 'return_mean'",
        "run env=cartpol": "Did you mean 'cartpole'",
        "run labels=a,b": "expected 1, got 2",
        'run labels="a': "Cannot read the list",
        "run run labels=a,b": "has two labels",
        "run format=html": "markdown or csv or latex",
        "run format=csv file=table.tex": r"must end in \.csv",
        "run file=table.md": "exists",
        "run reference=missing.yaml": "Cannot read missing",
        "run reference=other.yaml": "no entry for 'cartpole'",
        "run reference=equal.yaml": "two different finite numbers",
        "run reference=other.yaml normalize=false": "requires normalize=true",
    }.items():
        with pytest.raises(UserError, match=message):
            compare(arguments.split())
