"""Multi-agent runs: training, resuming, evaluating, recording and loading."""

import json
import shutil
import sys

import jax
import numpy as np
import pytest

import jaxrl
from jaxrl import UserError
from jaxrl.evaluate import evaluate

SMALL = "num_envs=32", "algo.network.hidden_sizes=[16,16]", "eval.episodes=32", "devices=2"
JUNCTION = (
    "env=traffic_junction",
    "total_steps=3200",
    "algo.rollout_steps=10",
    "comm.size=4",
    *SMALL,
)
CUSTOM = "tests.runner.custom_channel:Loudest"


@pytest.fixture(scope="module")
def junction_run(tmp_path_factory):
    keep = "checkpoint.every=1600", "checkpoint.keep=all"
    directory = tmp_path_factory.mktemp("cars")
    return jaxrl.fit(
        *JUNCTION, "comm=sarnet", "algo.network.memory=lstm", *keep, f"run_dir={directory}"
    )


@pytest.fixture
def evaluate_run(capsys):
    def run_evaluate(run_dir, *overrides):
        evaluate([str(run_dir), "episodes=16", *overrides])
        return json.loads(capsys.readouterr().out)

    return run_evaluate


def test_training_follows_the_curriculum_and_evaluation_does_not(junction_run):
    """Early on there are a third as many cars, so far fewer crash. So short a run learns little."""
    trained = [line["return_mean"] for line in junction_run.metrics if line["episodes"]]
    assert trained[0] > 0.6 * trained[-1]
    assert (
        junction_run.summary["cars_finished"] > 5
    )  # At the first add rate, only 4 would ever enter.


def test_a_multi_agent_resume_is_bitwise_identical(junction_run, tmp_path):
    run_dir = shutil.copytree(junction_run.run_dir, tmp_path / "copy")
    shutil.rmtree(run_dir / "checkpoints" / "3200")
    jaxrl.fit(f"resume={run_dir}")
    policies = (jaxrl.load_policy(x, "latest") for x in (run_dir, junction_run.run_dir))
    jax.tree.map(np.testing.assert_array_equal, *policies)


@pytest.mark.slow
def test_a_record_holds_the_episodes_that_were_scored(junction_run, evaluate_run, tmp_path):
    path = tmp_path / "talk [é].npz"
    scores = evaluate_run(junction_run.run_dir, f"record={path}")
    record = np.load(path)
    alive, attention = record["alive"], record["attention"]
    assert scores["return_mean"] == pytest.approx(record["reward"].sum(1).mean(), rel=1e-5)
    assert scores["success_rate"] == (record["reward"] > -10).all((1, 2)).mean()
    assert (attention.shape, record["memory"].shape) == ((16, 20, 5, 1, 5), (16, 20, 5, 4))
    np.testing.assert_allclose(attention.sum(-1)[..., 0], alive, rtol=1e-5)
    assert not attention[:, :, :, 0][alive[..., None] & ~alive[:, :, None]].any()

    # A custom loop without masks reproduces the evaluation's actions and memories.
    policy = jaxrl.load_policy(junction_run.run_dir)
    carry = policy.initial_carry((16,))
    for time in range(20):
        action, carry, records = policy.observed_step(record["obs"][:, time], carry)
        np.testing.assert_array_equal(action * alive[:, time], record["action"][:, time])
        memory = records["memory"] * alive[:, time, :, None]
        np.testing.assert_allclose(memory, record["memory"][:, time], atol=1e-4)

    saved = path.read_bytes()
    with pytest.raises(UserError, match="exists"):
        evaluate_run(junction_run.run_dir, f"record={path}")
    assert path.read_bytes() == saved


def test_muted_agents_attend_only_to_themselves(junction_run, evaluate_run, tmp_path):
    evaluate_run(junction_run.run_dir, "mute=true", f"record={tmp_path / 'muted.npz'}")
    record = np.load(tmp_path / "muted.npz")
    expected = record["alive"][..., None] * np.eye(5)
    np.testing.assert_array_equal(record["attention"][:, :, :, 0], expected)


def test_init_from_names_the_channel_that_it_needs(junction_run, tmp_path):
    with pytest.raises(UserError, match=r"algo\.network\.memory=lstm comm=sarnet"):
        jaxrl.fit(
            *JUNCTION, "comm=tarmac", f"init_from={junction_run.run_dir}", f"run_dir={tmp_path}"
        )


@pytest.mark.usefixtures("quick_compilation")
def test_a_custom_channel_trains_and_is_imported_only_on_request(evaluate_run, tmp_path):
    run = jaxrl.fit("algo=reinforce", *JUNCTION, f"comm={CUSTOM}", f"run_dir={tmp_path / 'run'}")
    assert set(run.policy.params["params"]["torso"]["channel"]) == {"value"}
    del sys.modules["tests.runner.custom_channel"]
    for use in (evaluate_run, jaxrl.load_policy, lambda path: jaxrl.fit(f"resume={path}")):
        with pytest.raises(UserError, match=f"add comm={CUSTOM}"):
            use(run.run_dir)
    with pytest.raises(UserError, match=f"comm={CUSTOM}"):
        jaxrl.fit(
            *JUNCTION, "comm=tarmac", f"init_from={run.run_dir}", f"run_dir={tmp_path / 'new'}"
        )
    assert "tests.runner.custom_channel" not in sys.modules
    loaded = jaxrl.load_policy(run.run_dir, comm=CUSTOM)
    jax.tree.map(np.testing.assert_array_equal, loaded.params, run.policy.params)


@pytest.mark.usefixtures("quick_compilation")
def test_opposing_sides_have_a_return_each_and_no_best_policy(tmp_path):
    task = "env=mpe/simple_adversary", "env.engine=vmap", "total_steps=2000"
    run = jaxrl.fit("algo=mappo", *task, *SMALL, f"run_dir={tmp_path}")
    for line in (run.metrics[-1], run.summary):
        sides = line["return_mean_adversary"], line["return_mean_good"]
        assert sides[0] < min(-10, sides[1])  # The adversary only ever pays for its distance.
        assert line["return_mean"] == pytest.approx((sides[0] + 2 * sides[1]) / 3, rel=1e-4)
    assert run.summary["best_step"] is None
    latest = jaxrl.load_policy(tmp_path, "latest")
    jax.tree.map(np.testing.assert_array_equal, jaxrl.load_policy(tmp_path), latest)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("env=cartpole comm=commnet", "needs a team"),
        ("env=traffic_junction comm=no_such_module:Radio", "No module named 'no_such_module'"),
        ("env=traffic_junction comm=json:JSONDecoder", "not a subclass"),
    ],
)
def test_an_invalid_channel_is_rejected_before_anything_is_written(overrides, message, tmp_path):
    with pytest.raises(UserError, match=message):
        jaxrl.fit(*overrides.split(), f"run_dir={tmp_path / 'run'}")
    assert not list(tmp_path.iterdir())


def test_a_run_without_a_channel_cannot_be_muted(finished_run, evaluate_run):
    with pytest.raises(UserError, match="comm=none"):
        evaluate_run(finished_run.run_dir, "mute=true")
