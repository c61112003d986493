"""Off-policy runs: the replay buffer in checkpoints, and cross-play between runs."""

import json
import shutil

import jax
import numpy as np
import pytest

import jaxrl
from jaxrl import UserError
from jaxrl.evaluate import evaluate
from jaxrl.runner.configuration import composition
from jaxrl.runner.parallel.sharding import DeviceLayout, MemberLayout
from jaxrl.runner.storage import checkpoints
from jaxrl.runner.storage.run_directory import RunDirectory
from jaxrl.runner.training.loop import Loop
from jaxrl.runner.training.train_step import Job
from jaxrl.runner.training.trainer import Trainer
from tests.runner.test_resume import assert_same_run, delete_later_steps

pytestmark = pytest.mark.usefixtures("quick_compilation")
# 12 updates of 40 steps. The replay buffer has wrapped around by the first checkpoint.
SMALL = (
    *("preset=none", "num_envs=8", "total_steps=480", "env.max_steps=7", "eval.episodes=4"),
    *("algo.rollout_steps=5", "algo.gradient_steps=3", "algo.batch_size=20"),
    *("algo.buffer_steps=200", "algo.warmup_steps=120"),
    *("algo.network.hidden_sizes=[8]", "algo.critic.hidden_sizes=[8]"),
    *("checkpoint.every=240", "checkpoint.keep=all"),
)
TEAMS = "algo=matd3", "env=deception", "env.num_agents=2", "comm=sarnet", "comm.size=4", "devices=2"


@pytest.fixture(scope="module")
def get_run(tmp_path_factory):
    runs = {}

    def cached(*overrides):
        if overrides not in runs:
            directory = tmp_path_factory.mktemp("run")
            runs[overrides] = jaxrl.fit(*SMALL, *overrides, f"run_dir={directory}")
        return runs[overrides]

    return cached


@pytest.fixture
def team_run(get_run):
    return get_run(*TEAMS, "algo.prioritized=true")


def test_resume_is_bitwise_identical_including_the_replay_buffer(team_run, tmp_path):
    run_copy = shutil.copytree(team_run.run_dir, tmp_path / "copy")
    delete_later_steps(run_copy, 240)
    jaxrl.fit(f"resume={run_copy}")
    assert_same_run(team_run.run_dir, run_copy)
    saved = checkpoints.read(RunDirectory(run_copy)).arrays
    assert saved["replay.items.obs"].shape == (8, 5, 5, 3, 8)
    assert len(np.unique(saved["replay.sums.0"])) > 10
    assert saved["learner.critic_steps"] == 10 * 3
    assert [line["critic_loss"] is None for line in team_run.metrics[:4]] == [
        True,
        True,
        False,
        False,
    ]


@pytest.mark.slow
def test_the_replay_buffer_is_resharded_or_omitted_on_resume(get_run, tmp_path, capfd):
    run_copy = shutil.copytree(
        get_run("algo=td3", "env=pendulum", "devices=2").run_dir, tmp_path / "a"
    )
    moved = jaxrl.fit(
        f"resume={run_copy}", "total_steps=520", "devices=1", "checkpoint.replay=false"
    )
    assert moved.metrics[12]["critic_loss"] is not None
    assert not checkpoints.read(RunDirectory(run_copy)).has_tree("replay")
    lines = jaxrl.fit(f"resume={run_copy}", "total_steps=640").metrics[13:]
    assert [line["critic_loss"] is None for line in lines] == [True, True, False]
    assert "new warm-up" in capfd.readouterr().err


def test_devices_explore_independently_and_keep_equal_weights(tmp_path, monkeypatch, capfd):
    states, finish = [], Loop._finish
    monkeypatch.setattr(
        Loop, "_finish", lambda x: states.extend(jax.device_get(x.trainer.packs)) or finish(x)
    )
    choices = "algo=td3", "env=pendulum", "devices=2", f"run_dir={tmp_path}"
    jaxrl.fit(*SMALL, *choices, "total_steps=80")
    assert "shorter than algo.warmup_steps" in capfd.readouterr().err
    jaxrl.fit(f"resume={tmp_path}", "total_steps=200")
    assert "shorter than" not in capfd.readouterr().err
    for leaf in jax.tree.leaves(states[-1].learner):
        np.testing.assert_array_equal(leaf[0], leaf[1])
    assert len(np.unique(states[-1].replay.items.action)) == 200


@pytest.mark.parametrize(
    ("members", "member_layout"), [(1, None), (4, MemberLayout(width=2, workers=2))]
)
def test_a_chunk_of_updates_makes_no_copy_of_the_replay(members, member_layout):
    choices = "algo=maddpg", "env=navigation", "env.num_agents=2", "algo.buffer_steps=40000"
    settings = composition.compose(
        composition.parse([*SMALL, *choices, f"num_seeds={members}"]), "cpu"
    )
    job = Job(settings, jaxrl.envs.make("navigation", num_agents=2), {})
    program = Trainer(
        job, DeviceLayout(jax.local_devices()[:2], members, member_layout)
    )._chunks._program
    memory = program._compiled.result().memory_analysis()
    assert memory.temp_size_in_bytes < 0.1 * memory.alias_size_in_bytes


def test_ddpg_learns_from_a_host_environment(get_run):
    run = get_run("algo=ddpg", "env=gym/Pendulum-v1")
    saved = checkpoints.read(RunDirectory(run.run_dir)).arrays
    np.testing.assert_allclose(np.square(saved["replay.items.obs"][..., :2]).sum(-1), 1, atol=1e-5)
    assert run.metrics[-1]["value"] < run.metrics[2]["value"]  # Its rewards are all negative.


@pytest.mark.slow
def test_cross_play_takes_each_side_from_its_run(team_run, get_run, tmp_path, capsys):
    other = get_run(*TEAMS, "algo.prioritized=true", "seed=1")
    record = tmp_path / "match.npz"
    evaluate(
        [str(team_run.run_dir), "episodes=2", f"opponents={other.run_dir}", f"record={record}"]
    )
    scores, record = json.loads(capsys.readouterr().out), np.load(record)
    assert scores["return_mean_seekers"] == pytest.approx(record["reward"][..., 2].sum() / 2, 1e-5)
    first_actions, second_actions = (
        run.policy.step(record["obs"][:, 0], run.policy.initial_carry((2,)))[0]
        for run in (team_run, other)
    )
    assert np.abs(first_actions - second_actions).max((0, 2)).min() > 1e-3
    expected = np.concatenate([first_actions[:, :2], second_actions[:, 2:]], 1)
    np.testing.assert_allclose(record["action"][:, 0], expected, atol=1e-6)

    single = get_run("algo=td3", "env=pendulum", "devices=2").run_dir
    for pair, message in (
        ((team_run.run_dir, single), "same two sides"),
        ((single, single), "has one"),
    ):
        with pytest.raises(UserError, match=message):
            evaluate([str(pair[0]), f"opponents={pair[1]}"])


@pytest.mark.slow
def test_init_from_takes_the_weights_and_their_targets(team_run, get_run):
    run = get_run(*TEAMS, "algo.prioritized=true", "algo.lr=0", f"init_from={team_run.run_dir}")
    jax.tree.map(np.testing.assert_array_equal, run.policy.params, team_run.policy.params)
    with pytest.raises(UserError, match="networks of matd3 are not those of ppo"):
        jaxrl.fit("env=deception", f"init_from={team_run.run_dir}")


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("algo=td3 env=pendulum preset=none algo.buffer_steps=1e9", r"needs 36\.0 GB"),
        ("algo=td3 env=atari/pong", "cannot learn from pixels"),
        ("algo=maddpg env=navigation algo.opponents.comm=commnet", "two sides"),
    ],
)
def test_an_unsupported_run_is_rejected_before_anything_is_written(overrides, message, tmp_path):
    with pytest.raises(UserError, match=message):
        jaxrl.fit(*overrides.split(), f"run_dir={tmp_path / 'run'}")
    assert not list(tmp_path.iterdir())
