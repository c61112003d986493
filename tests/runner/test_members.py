"""Many seeds and settings in one run, and grids of runs."""

import json
import shutil

import numpy as np
import pytest

import jaxrl
from jaxrl import UserError
from jaxrl.evaluate import evaluate
from jaxrl.runner.storage import checkpoints, discovery
from jaxrl.runner.storage.run_directory import RunDirectory
from jaxrl.runner.training import train_step
from jaxrl.settings.errors import RunError
from tests.conftest import compiling_quickly
from tests.runner.conftest import SHORT
from tests.runner.test_resume import assert_same_run

pytestmark = pytest.mark.usefixtures("quick_compilation")
# 4 updates of 32 steps.
TINY = (
    *("preset=none", "env=pendulum", "env.max_steps=5", "num_envs=8", "algo.rollout_steps=4"),
    *("total_steps=128", "eval.every=64", "eval.episodes=4", "algo.network.hidden_sizes=[8]"),
    *("log.tensorboard=false", "checkpoint.every=64", "checkpoint.keep=all"),
)
REPLAY = "algo.buffer_steps=96 algo.warmup_steps=64 algo.batch_size=8 algo.gradient_steps=3"


def assert_close_records(actual, expected):
    numbers = [[[*(x | {"seconds": 0}).values()] for x in lines] for lines in (actual, expected)]
    for line, other in zip(*numbers, strict=True):
        np.testing.assert_allclose(np.array(line, float), np.array(other, float), 1e-3, 1e-4)


def assert_close_runs(first, second):
    runs = RunDirectory(first), RunDirectory(second)
    actual, expected = (checkpoints.read(run).arrays for run in runs)
    assert actual.keys() == expected.keys()
    for name in actual:
        if "eigendecompositions" not in name:  # Eigenvectors have no fixed sign.
            np.testing.assert_allclose(actual[name], expected[name], 1e-3, 1e-4, err_msg=name)
    assert_close_records(*(run.read_metrics() for run in runs))


@pytest.fixture(scope="module")
def population(tmp_path_factory):
    """Ten members on four devices, so the last pack is not full. Tests must not change it."""
    directory = tmp_path_factory.mktemp("batch")
    with compiling_quickly():
        return jaxrl.fit(*TINY, "seed=3", "num_seeds=5", "algo.lr=0,1e-2", f"run_dir={directory}")


@pytest.mark.parametrize(
    "settings",
    [
        "algo=a3c algo.num_workers=4 devices=2",
        "algo=acktr algo.refresh_every=3 devices=1",
        f"algo=td3 {REPLAY} algo.prioritized=true devices=2",
        "algo=ppo devices=4",  # With fewer members than workers, the members run sequentially.
        "algo=a2c env=gym/Pendulum-v1",
    ],
)
@pytest.mark.slow_cases("(algo=ppo|algo=acktr)|(settings2|algo=a3c)")
def test_a_member_matches_the_single_run_with_its_seed_and_settings(tmp_path, settings):
    overrides = *TINY, *settings.split()
    population_run = jaxrl.fit(*overrides, "seed=4,2,9", f"run_dir={tmp_path}/many")
    single_run = jaxrl.fit(*overrides, "seed=2", f"run_dir={tmp_path}/alone")
    assert_close_runs(population_run.members[1].run_dir, single_run.run_dir)
    assert population_run.members[1].summary["return_mean"] == pytest.approx(
        single_run.summary["return_mean"], rel=1e-3
    )
    assert len({member.summary["return_mean"] for member in population_run.members}) == 3


@pytest.mark.slow
def test_a_member_has_the_workers_that_the_default_run_has(finished_run, tmp_path, monkeypatch):
    traces, run_chunk = [], train_step.run_chunk
    monkeypatch.setattr(train_step, "run_chunk", lambda *args: traces.append(1) or run_chunk(*args))
    population_run = jaxrl.fit(*SHORT, "algo.gamma=0.5,0.99", "num_seeds=3", f"run_dir={tmp_path}")
    assert_close_records(population_run.members[3].metrics[:4], finished_run.metrics[:4])
    assert len(traces) == 1


def test_the_summary_aggregates_the_members(population):
    assert [(x.config.algo.lr, x.config.seed) for x in population.members[4:6]] == [
        (0, 7),
        (0.01, 3),
    ]
    assert [x.metrics[0]["lr"] for x in population.members] == pytest.approx([0] * 5 + [0.01] * 5)
    returns = [x.summary["return_mean"] for x in population.members]
    assert population.summary == json.loads((population.run_dir / "summary.json").read_text())
    assert population.summary["return_mean"] == pytest.approx(np.mean(returns))
    assert population.summary["members"][5] == {
        "member": 5,
        "algo.lr": 0.01,
        "seed": 3,
        "return_mean": returns[5],
    }
    last = [x.metrics[-1]["eval_return_mean"] for x in population.members]
    assert population.metrics[-1]["eval_return_mean"] == pytest.approx(np.mean(last))
    with pytest.raises(UserError, match=r"members\[0\]"):
        population.policy  # noqa: B018
    with pytest.raises(UserError, match=r"holds 10 runs\. Name one, such as .*members/0"):
        jaxrl.load_policy(population.run_dir)


def test_a_member_directory_is_self_contained(population, tmp_path, capsys):
    member = population.members[9]
    with pytest.raises(UserError, match="is a member"):
        jaxrl.fit(f"resume={member.run_dir}")
    moved = shutil.copytree(member.run_dir, tmp_path / "moved")
    assert jaxrl.load_policy(moved)([1, 0, 2]) == member.policy([1, 0, 2])
    evaluate([str(moved), "episodes=4", "seed=7"])
    score = json.loads(capsys.readouterr().out)["return_mean"]
    assert score == pytest.approx(member.summary["return_mean"], rel=1e-4)


def test_sigkill_between_member_saves_resumes_exactly(population, tmp_path):
    run_copy = shutil.copytree(population.run_dir, tmp_path / "copy")
    (run_copy / "summary.json").unlink()
    for directory in (run_copy, *(run_copy / "members" / str(n) for n in range(4, 10))):
        shutil.rmtree(directory / "checkpoints" / "128")
    resumed = jaxrl.fit(f"resume={run_copy}", "algo.lr=0,1e-2")
    for before, after in zip(population.members, resumed.members, strict=True):
        assert_same_run(before.run_dir, after.run_dir)
    assert [line["step"] for line in resumed.metrics] == [32, 64, 96, 128]

    shutil.rmtree(run_copy / "members" / "2" / "checkpoints" / "128")
    with pytest.raises(UserError, match="members/2 is not at step 128"):
        jaxrl.fit(f"resume={run_copy}")
    for path in ("members/2", "checkpoints"):
        shutil.rmtree(run_copy / path)
    (run_copy / "summary.json").unlink()
    with pytest.raises(UserError, match="members/0 is not at step 0"):
        jaxrl.fit(f"resume={run_copy}")
    assert RunDirectory(run_copy / "members" / "3").list_saved_steps() == [64, 128]


def test_a_diverged_member_does_not_stop_the_others(population, tmp_path, capfd):
    overrides = *TINY, "seed=3", "num_seeds=5"
    result = jaxrl.fit(*overrides, "algo.lr=1e30,1e-2", f"run_dir={tmp_path}/some")
    assert "Member 0 stops. The learner became NaN" in capfd.readouterr().err
    assert result.summary["diverged_members"] == 5
    assert_same_run(result.members[7].run_dir, population.members[7].run_dir)
    longer = jaxrl.fit(f"resume={result.run_dir}", "total_steps=160")
    assert [len(member.metrics) for member in longer.members] == [0] * 5 + [5] * 5
    with pytest.raises(RunError, match="Every member diverged"):
        jaxrl.fit(*overrides, "algo.lr=1e30,1e31", f"run_dir={tmp_path}/all")


@pytest.mark.slow
def test_a_grid_over_shapes_runs_sequentially_and_resumes(tmp_path):
    def interrupt(info):
        raise ZeroDivisionError

    grid = *TINY, "algo=a2c", "algo.network.hidden_sizes=[8],[4]", f"run_dir={tmp_path}"
    with pytest.raises(UserError, match="Nope"):  # Before the first run takes any time.
        jaxrl.fit(*grid, "env=pendulum,gymnax/Nope")
    with pytest.raises(ZeroDivisionError):
        jaxrl.fit(*grid, callback=interrupt)
    assert [run.list_saved_steps() for run in discovery.find_runs(tmp_path)] == [[32], []]
    result = jaxrl.fit(f"resume={tmp_path}")
    assert [x.run_dir.name for x in result.members] == ["0-hidden_sizes=_8", "1-hidden_sizes=_4"]
    assert [x.policy.params["params"]["head"]["kernel"].shape[0] for x in result.members] == [8, 4]
    assert [len(x.metrics) for x in result.members] == [4, 4]
    assert (tmp_path / "curve.png").exists()
