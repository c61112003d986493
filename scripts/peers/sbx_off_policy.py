"""SBX's SAC, TD3 or DDPG. Its score is the greedy return."""

import numpy as np
import race
import sbx
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.vec_env import VecNormalize

_TASKS = {"halfcheetah": "HalfCheetah-v5", "hopper": "Hopper-v5", "pendulum": "Pendulum-v1"}
algo, task = race.algo, _TASKS[race.task]
is_sac = algo["name"] == "sac"
evaluation = make_vec_env(task, n_envs=10, seed=99)
if race.variant == "own":  # Those of the paper, with the updates grouped as SBX likes them.
    env, noise = make_vec_env(task, seed=race.seed), 0.1
    settings = {"learning_starts": 1000, "train_freq": 32, "gradient_steps": 32}
    interval = race.config["total_steps"] // 200
else:
    env = make_vec_env(task, n_envs=race.config["num_envs"], seed=race.seed)
    env = VecNormalize(env, norm_reward=algo.get("normalize_rewards", False), gamma=algo["gamma"])
    evaluation = VecNormalize(evaluation, training=False, norm_reward=False)
    evaluation.obs_rms = env.obs_rms
    layers = {"pi": algo["network"]["hidden_sizes"], "qf": algo["critic"]["hidden_sizes"]}
    noise, interval = algo["network"].get("noise"), race.config["total_steps"] // 50
    shared_names = "gradient_steps", "batch_size", "gamma", "tau", "n_steps"
    settings = {name: algo[name] for name in shared_names} | {
        "learning_starts": algo["warmup_steps"],
        "train_freq": algo["rollout_steps"],
        "learning_rate": algo["lr"],
        "qf_learning_rate": algo["lr"],
        "policy_kwargs": {"net_arch": layers},
    }
    if is_sac:
        settings |= {
            "policy_delay": algo["actor_delay"],
            "ent_coef": f"auto_{algo['initial_temperature']}",
            "target_entropy": algo["target_entropy"] * env.action_space.shape[0],
        }
if not is_sac:
    zeros = np.zeros(env.action_space.shape)
    settings["action_noise"] = NormalActionNoise(zeros, zeros + noise)
model = getattr(sbx, algo["name"].upper())("MlpPolicy", env, seed=race.seed, **settings)
race.run(
    lambda: model.learn(interval, reset_num_timesteps=False).num_timesteps,
    lambda: evaluate_policy(model, evaluation, n_eval_episodes=10)[0],
)
