"""The registry of built-in algorithms. A variant is another algorithm with other defaults.

A new algorithm needs a module in `jaxrl.algos` that defines `ALGORITHM`, a settings class, and an
entry in `VARIANTS`. The settings class cannot be in that module: `--help` and validation read it
without importing JAX.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from jaxrl.settings.fields import register_variant
from jaxrl.settings.learner import LearnerConfig
from jaxrl.settings.off_policy import OffPolicyConfig
from jaxrl.settings.on_policy import A2CConfig, A3CConfig, ACKTRConfig, PPOConfig
from jaxrl.settings.q_learning import DQNConfig, PQNConfig
from jaxrl.settings.soft_actor_critic import FlashSACConfig, SACConfig


class Variant(NamedTuple):
    module: str  # The module in `jaxrl.algos` that defines its `ALGORITHM`.
    config_type: type[LearnerConfig]
    description: str
    defaults: Mapping[str, Any] = {}  # Overrides of the class's defaults, nested as in config.yaml.


_TD3 = {"twin_critics": True, "actor_delay": 2, "target_noise": 0.2}
_LOCAL_CRITIC = {"critic": {"view": "own"}}

VARIANTS = {
    "ppo": Variant("ppo", PPOConfig, "Proximal policy optimisation"),
    "dppo": Variant(
        "ppo",
        PPOConfig,
        "Distributed PPO: a Beta policy, and an optimiser each for actor and critic",
        {
            "rollout_steps": 128,
            "minibatches": 1,
            "epochs": 10,
            "critic_epochs": 10,
            "lr": 3e-4,
            "critic_lr": 3e-4,
            "lr_schedule": "constant",
            "gae_lambda": 1.0,
            "network": {"hidden_sizes": (400, 300), "activation": "relu", "distribution": "beta"},
        },
    ),
    "mappo": Variant(
        "ppo",
        PPOConfig,
        "Multi-agent PPO, with a central critic",
        {"network": {"central_critic": True}},
    ),
    "a2c": Variant("a2c", A2CConfig, "Advantage actor-critic"),
    "reinforce": Variant(
        "a2c",
        A2CConfig,
        "Recurrent REINFORCE with a baseline, as IC3Net is trained",
        {
            "rollout_steps": 120,
            "lr_schedule": "constant",
            "gamma": 1.0,
            "value_weight": 0.01,
            "entropy_weight": 0.0,
            "normalize_obs": False,
            "normalize_returns": False,
            "backprop_steps": 10,
            "rmsprop_decay": 0.97,
            "rmsprop_eps": 1e-6,
            "max_grad_norm": 1e9,
            "network": {
                "hidden_sizes": (128, 128),
                "activation": "relu",
                "memory": "lstm",
                "memory_size": 128,
                "shared": True,
            },
        },
    ),
    "a3c": Variant("a3c", A3CConfig, "Asynchronous advantage actor-critic"),
    "acktr": Variant("acktr", ACKTRConfig, "A2C with a K-FAC natural gradient"),
    "dqn": Variant("dqn", DQNConfig, "Double dueling n-step DQN", {"network": {"dueling": True}}),
    "pqn": Variant("pqn", PQNConfig, "Parallelised Q-network: Q(lambda) without a replay buffer"),
    "ddpg": Variant("maddpg", OffPolicyConfig, "Deep deterministic policy gradient", _LOCAL_CRITIC),
    "td3": Variant(
        "maddpg",
        OffPolicyConfig,
        "DDPG with twin critics, a delayed actor and smoothed targets",
        _TD3 | _LOCAL_CRITIC,
    ),
    "maddpg": Variant(
        "maddpg", OffPolicyConfig, "Multi-agent DDPG, with a central critic for each agent"
    ),
    "matd3": Variant(
        "maddpg", OffPolicyConfig, "Multi-agent TD3, with central critics for each agent", _TD3
    ),
    "sac": Variant("sac", SACConfig, "Soft actor-critic, for continuous or discrete actions"),
    "flashsac": Variant(
        "flashsac", FlashSACConfig, "SAC with categorical critics and normalised residual networks"
    ),
}
CONFIG_TYPES = tuple(dict.fromkeys(variant.config_type for variant in VARIANTS.values()))


for _name, _variant in VARIANTS.items():
    register_variant(_variant.config_type, _name, _variant.defaults)
