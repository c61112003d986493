"""Brax's PPO in a race on the CPU."""

import functools
import os

import brax_trainer
import jax
import race
from brax.training.agents.ppo import networks


def translate_settings(algo: dict) -> dict:
    """Uses jaxrl's mean learning rate. Reward scaling replaces return normalization."""
    sizes, steps = algo["network"]["hidden_sizes"], race.config["total_steps"]
    return {
        **{"num_timesteps": steps, "num_evals": 21, "num_eval_envs": 32, "reward_scaling": 0.1},
        "num_envs": race.config["num_envs"],
        "unroll_length": algo["rollout_steps"],
        "batch_size": race.config["num_envs"] // algo["minibatches"],
        "num_minibatches": algo["minibatches"],
        "num_updates_per_batch": algo["epochs"],
        "discounting": algo["gamma"],
        "clipping_epsilon": algo["clip"],
        "entropy_cost": algo["entropy_weight"],
        "learning_rate": algo["lr"] / 2,
        "max_grad_norm": algo["max_grad_norm"],
        "network_factory": functools.partial(
            networks.make_ppo_networks,
            policy_hidden_layer_sizes=sizes,
            value_hidden_layer_sizes=sizes,
            activation=getattr(jax.nn, algo["network"]["activation"]),
        ),
    }


def record_evaluation(step: int, metrics: dict) -> bool:
    return race.record_point(step, metrics["eval/episode_reward"], metrics["eval/epoch_eval_time"])


jax.config.update("jax_num_cpu_devices", os.cpu_count())
is_recipe = race.variant == "own"
settings = brax_trainer.get_recipe(race.task) if is_recipe else translate_settings(race.algo)
brax_trainer.train(race.task, settings, race.seed, record_evaluation)
race.print_curve()
