"""The settings of the on-policy learners. A `float` fixes no shape, so it may be a traced value."""

import math
from dataclasses import dataclass
from typing import Literal

from jaxrl.settings.errors import UserError, describe_divisibility_error
from jaxrl.settings.fields import group, inherit_setting, setting
from jaxrl.settings.learner import LearnerConfig
from jaxrl.settings.network import NetworkConfig


@dataclass(frozen=True, kw_only=True)
class OnPolicyConfig(LearnerConfig):
    family = "on_policy"

    gae_lambda: float = setting(1.0, "GAE's trace decay; 1 gives n-step returns.", low=0, high=1)
    value_weight: float = setting(0.5, "Weight of the critic's loss.", low=0)
    entropy_weight: float = setting(1e-3, "Weight of the entropy bonus.", low=0)
    min_entropy_weight: float | None = setting(
        None, "The entropy weight decays linearly to this; null keeps it constant.", low=0
    )
    normalize_returns: bool = setting(
        True,
        "The critic learns standardised returns (value normalisation, PopArt).",
        affects_weights=True,
    )
    returns: Literal["individual", "team"] = setting(
        "individual", "An agent learns from its own rewards, or from the mean of its side."
    )
    backprop_steps: int | None = setting(
        None,
        "Length of truncated backpropagation through time (BPTT); null is a rollout.",
        low=1,
        high=2**31 - 1,
    )
    network: NetworkConfig = group(NetworkConfig(), affects_weights=True)

    @property
    def depends_on_team_size(self) -> bool:
        return self.network.separate_weights or self.network.central_critic


@dataclass(frozen=True, kw_only=True)
class PPOConfig(OnPolicyConfig):
    name: Literal["ppo", "dppo", "mappo"] = inherit_setting(OnPolicyConfig, "name", "ppo")
    gae_lambda: float = inherit_setting(OnPolicyConfig, "gae_lambda", 0.95)
    entropy_weight: float = inherit_setting(OnPolicyConfig, "entropy_weight", 0.0)
    epochs: int = setting(4, "Passes over each batch.", low=1, high=1024)
    minibatches: int = setting(4, "Gradient steps in each pass.", low=1, high=2**27)
    clip: float = setting(
        0.2, "PPO's epsilon: the probability ratio is clipped to 1 ± this.", low=0
    )
    max_grad_norm: float = setting(
        1.0, "Limit on the whole gradient's norm.", low=1e-9, is_optimizer_option=True
    )
    critic_lr: float | None = setting(
        None,
        "Gives the critic an optimiser of its own, with this learning rate.",
        low=0,
        is_learning_rate=True,
    )
    critic_epochs: int | None = setting(
        None, "Gives the critic an optimiser of its own, with this many passes.", low=1, high=1024
    )
    desired_kl: float | None = setting(
        None,
        "Adapts the learning rate to keep the KL divergence near this; lr_schedule scales it.",
        low=1e-5,
    )
    mirror_augmentation: bool = setting(
        False, "Symmetry: also trains on each sample's mirror image, if the task declares one."
    )
    mirror_weight: float | None = setting(
        None, "Symmetry: weight of the actor's mirror loss; null leaves it out.", low=0
    )

    def __post_init__(self) -> None:
        if self.desired_kl is not None and self.epochs * self.minibatches == 1:
            raise UserError(
                "algo.desired_kl measures the KL divergence between gradient steps, so it "
                "requires algo.epochs or algo.minibatches above 1."
            )
        if self.separate_optimizers and self.network.shared:
            raise UserError(
                "algo.network.shared=true has one optimiser: "
                "set algo.critic_lr=null and algo.critic_epochs=null."
            )

    @property
    def separate_optimizers(self) -> bool:
        return self.critic_lr is not None or self.critic_epochs is not None

    @property
    def uses_mirror(self) -> bool:
        return self.mirror_augmentation or self.mirror_weight is not None

    def find_divisibility_error(
        self, num_envs: int, devices: int, may_be_recurrent: bool = False
    ) -> str | None:
        return find_minibatch_error(self, self.minibatches, num_envs, devices, may_be_recurrent)


@dataclass(frozen=True, kw_only=True)
class RMSpropConfig(OnPolicyConfig):
    rollout_steps: int = inherit_setting(OnPolicyConfig, "rollout_steps", 5)
    rmsprop_decay: float = setting(
        0.99, "Decay of the mean squared gradient.", low=0, high=0.99999, is_optimizer_option=True
    )
    rmsprop_eps: float = setting(
        1e-5, "Added to that mean's root.", low=1e-12, is_optimizer_option=True
    )
    max_grad_norm: float = inherit_setting(PPOConfig, "max_grad_norm", 0.5)


@dataclass(frozen=True, kw_only=True)
class A2CConfig(RMSpropConfig):
    name: Literal["a2c", "reinforce"] = inherit_setting(OnPolicyConfig, "name", "a2c")


@dataclass(frozen=True, kw_only=True)
class A3CConfig(RMSpropConfig):
    name: Literal["a3c"] = inherit_setting(OnPolicyConfig, "name", "a3c")
    lr: float = inherit_setting(OnPolicyConfig, "lr", 3e-4)
    min_entropy_weight: float | None = inherit_setting(OnPolicyConfig, "min_entropy_weight", 1e-4)
    num_workers: int = setting(8, "Workers on all devices; they share num_envs.", low=1, high=4096)

    def find_divisibility_error(
        self, num_envs: int, devices: int, may_be_recurrent: bool = False
    ) -> str | None:
        workers = f"algo.num_workers={self.num_workers}"
        if self.num_workers % devices:
            return f"{workers} does not split evenly over devices={devices}."
        return describe_divisibility_error("num_envs", num_envs, self.num_workers, workers)


@dataclass(frozen=True, kw_only=True)
class ACKTRConfig(OnPolicyConfig):
    name: Literal["acktr"] = inherit_setting(OnPolicyConfig, "name", "acktr")
    rollout_steps: int = inherit_setting(OnPolicyConfig, "rollout_steps", 20)
    lr: float = inherit_setting(OnPolicyConfig, "lr", 0.25)
    max_kl: float = setting(1e-3, "The trust region: the largest KL divergence of one step.", low=0)
    damping: float = setting(0.01, "Added to the curvature's eigenvalues.", low=1e-12)
    momentum: float = setting(
        0.9, "The momentum coefficient.", low=0, high=0.99999, is_optimizer_option=True
    )
    factor_decay: float = setting(0.95, "Decay of the mean Kronecker factors.", low=0, high=1)
    refresh_every: int = setting(10, "Updates between eigendecompositions.", low=1, high=2**31 - 1)

    def __post_init__(self) -> None:
        if self.network.layer_norm:
            raise UserError(
                "acktr has curvature factors only for dense and convolutional layers: set "
                "algo.network.layer_norm=false."
            )
        if self.network.separate_weights or self.network.central_critic:
            raise UserError(
                "acktr treats each agent's step as one use of each layer: set "
                "algo.network.separate_weights=false and algo.network.central_critic=false."
            )


def find_minibatch_error(
    config: LearnerConfig, minibatches: int, num_envs: int, devices: int, may_be_recurrent: bool
) -> str | None:
    """Returns a message if a rollout does not split into `minibatches` on each device."""
    # A recurrent network, which a channel or a custom torso may be, trains on whole rollouts.
    is_feed_forward = config.network.memory == "none" and not may_be_recurrent
    sequences_per_env = config.rollout_steps if is_feed_forward else 1
    multiple = devices * minibatches // math.gcd(minibatches, sequences_per_env)
    divisors = f"devices={devices} and algo.minibatches={minibatches}"
    return describe_divisibility_error("num_envs", num_envs, multiple, divisors)
