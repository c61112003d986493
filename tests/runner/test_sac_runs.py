"""A whole run of FlashSAC, which has all of SAC's state and more: seeds, resume and loading."""

import shutil

import numpy as np
import pytest

import jaxrl
from tests.runner.test_resume import assert_same_run, delete_later_steps
from tests.tasks import TORQUE, Cue

pytestmark = [pytest.mark.usefixtures("quick_compilation"), pytest.mark.slow]
SMALL = (
    *("algo=flashsac", "preset=none", "num_envs=4", "total_steps=192", "eval.episodes=2"),
    *("algo.rollout_steps=4", "algo.gradient_steps=3", "algo.batch_size=8", "algo.n_steps=2"),
    *("algo.buffer_steps=64", "algo.warmup_steps=32", "algo.network.blocks=0"),
    *(
        "algo.critic.width=4",
        "algo.critic.blocks=0",
        "algo.critic.atoms=5",
        "algo.twin_critics=false",
    ),
    *("checkpoint.every=96", "checkpoint.keep=all", "devices=2", "num_seeds=2"),
)


def make_task():
    return Cue(delay=4, actions=TORQUE)


def test_each_seed_resumes_bitwise_and_loads_with_its_running_statistics(tmp_path):
    env = f"env={__name__}:make_task"
    run = jaxrl.fit(*SMALL, env, f"run_dir={tmp_path / 'run'}")
    run_copy = shutil.copytree(run.run_dir, tmp_path / "copy")
    copies = [run_copy / member.run_dir.relative_to(run.run_dir) for member in run.members]
    for directory in (run_copy, *copies):
        delete_later_steps(directory, 96)
    jaxrl.fit(f"resume={run_copy}", env)
    obs, actions = np.float32([[-1], [1]]), []
    for member, directory in zip(run.members, copies, strict=True):
        assert_same_run(member.run_dir, directory)
        policy = jaxrl.load_policy(directory)
        assert policy.params["batch_stats"]["torso"]["input_norm"]["variance"] != 1
        actions.append(policy(obs))
        np.testing.assert_array_equal(actions[-1], member.policy(obs))
    assert np.all(actions[0] != actions[1])
