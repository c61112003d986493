"""Reads a stored run's settings, so that it behaves as it did whatever today's defaults are."""

from collections.abc import Mapping
from typing import Any

from jaxrl.settings.fields import walk
from jaxrl.settings.run import RunConfig

# Each setting that some stored config.yaml lacks, with the value that gives that run's behaviour.
# These never follow the defaults. A test fails until a new setting is listed.
ADDED_SETTINGS: dict[str, Any] = {
    "actor_torso": None,
    "critic_torso": None,
    "custom_algo": None,
    "grid": (),
    "loss": None,
    "num_seeds": 1,
    "optimizer": None,
    "algo.backprop_steps": None,
    "algo.critic.dtype": "float32",
    "algo.critic.layer_norm": False,
    "algo.critic_epochs": None,
    "algo.critic_lr": None,
    "algo.desired_kl": None,
    "algo.min_entropy_weight": None,
    "algo.mirror_augmentation": False,
    "algo.mirror_weight": None,
    "algo.n_steps": 1,
    "algo.network.central_critic": False,
    "algo.network.conv_layers": None,
    "algo.network.critic_hidden_sizes": None,
    "algo.network.critic_only": (),
    "algo.network.distribution": "gaussian",
    "algo.network.dtype": "float32",
    "algo.network.layer_norm": False,
    "algo.network.max_std": None,
    "algo.network.min_std": None,
    "algo.network.separate_weights": False,
    "algo.network.shared": False,
    "algo.network.torso": "auto",
    "algo.returns": "individual",
    "algo.stagger_episodes": False,
    "checkpoint.replay": True,
    "env.add_rate": None,
    "env.alive_bonus": None,
    "env.curriculum": None,
    "env.friction_scale": None,
    "env.kwargs": None,
    "env.level": None,
    "env.mass_scale": None,
    "env.motor_scale": None,
    "env.num_agents": None,
    "env.num_opponents": None,
    "env.opponents": None,
    "env.privileged_obs": None,
    "env.randomize": None,
    "env.reward_weight_decay": None,
    "env.reward_weights": None,
    "env.speech": None,
    "env.vision": None,
    "eval.actions": "greedy",
    "eval.device": "auto",
    "log.tensorboard": True,
    "log.wandb": False,
    "log.wandb_project": None,
}


def build_stored_config(stored: Mapping[str, Any]) -> RunConfig:
    stored = _convert_tracking_weight(stored)
    config = RunConfig.from_tree(stored)
    missing = find_missing_keys(stored, config)
    return config.override({key: x for key, x in ADDED_SETTINGS.items() if key in missing})


def find_missing_keys(stored: Mapping[str, Any], config: RunConfig) -> set[str]:
    """The settings of `config` that `stored` does not have."""
    return {key for key, _, _ in walk(config) if not _contains(stored, key)}


def _convert_tracking_weight(stored: Mapping[str, Any]) -> Mapping[str, Any]:
    """A stored `env.tracking_weight` is a factor on both of a joystick task's tracking terms."""
    if not _contains(stored, "env.tracking_weight"):
        return stored
    env = dict(stored["env"])
    if (weight := env.pop("tracking_weight")) not in (None, 1):
        env["reward_weights"] = dict.fromkeys(["tracking_lin_vel", "tracking_ang_vel"], weight)
    return {**stored, "env": env}


def _contains(tree: Mapping[str, Any], key: str) -> bool:
    name, _, rest = key.partition(".")
    return name in tree and (not rest or _contains(tree[name], rest))
