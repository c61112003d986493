"""SBX's PPO. Its score is the training return of the episodes that ended in the last interval."""

import math
import statistics

import race
from sbx import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

algo, num_envs = race.algo, race.config["num_envs"]
settings = {
    "n_steps": algo["rollout_steps"],
    "batch_size": race.batch_steps // algo["minibatches"],
    "n_epochs": algo["epochs"],
    "learning_rate": algo["lr"],
    "gamma": algo["gamma"],
    "gae_lambda": algo["gae_lambda"],
    "clip_range": algo["clip"],
    "ent_coef": algo["entropy_weight"],
    "policy_kwargs": {
        "net_arch": algo["network"]["hidden_sizes"],
        "log_std_init": math.log(algo["network"]["initial_std"]),
    },
}
if race.variant == "own":  # Its defaults, with the same batch shared among 16 environments.
    num_envs, settings = 16, {"n_steps": 128}
task = race.task.removeprefix("gym/").replace("hopper", "Hopper-v5")
env = VecNormalize(make_vec_env(task, n_envs=num_envs, seed=race.seed))
model = PPO("MlpPolicy", env, seed=race.seed, **settings)


def get_training_return() -> float | None:
    returns = [episode["r"] for episode in model.ep_info_buffer]
    model.ep_info_buffer.clear()
    return statistics.mean(returns) if returns else None


interval = race.config["total_steps"] // 100  # As often as jaxrl logs.
race.run(
    lambda: model.learn(interval, reset_num_timesteps=False).num_timesteps, get_training_return
)
