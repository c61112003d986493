"""The settings of SAC and FlashSAC. A `float` directly under `algo.` may be traced."""

from dataclasses import dataclass
from typing import Literal

from jaxrl.settings.fields import group, inherit_setting, setting
from jaxrl.settings.learner import LearnerConfig, Schedule
from jaxrl.settings.network import (
    CriticConfig,
    ResidualActorConfig,
    ResidualCriticConfig,
    StochasticConfig,
)
from jaxrl.settings.off_policy import ActorCriticsConfig, MultiAgentCriticsConfig


@dataclass(frozen=True, kw_only=True)
class MaximumEntropyConfig(ActorCriticsConfig):
    """The settings that SAC and FlashSAC share."""

    rollout_steps: int = inherit_setting(LearnerConfig, "rollout_steps", 4)
    gradient_steps: int = inherit_setting(ActorCriticsConfig, "gradient_steps", 24)
    batch_size: int = inherit_setting(ActorCriticsConfig, "batch_size", 128)
    lr: float = inherit_setting(LearnerConfig, "lr", 2e-3)
    tau: float = inherit_setting(ActorCriticsConfig, "tau", 0.03)
    lr_schedule: Schedule = inherit_setting(LearnerConfig, "lr_schedule", "linear")
    twin_critics: bool = inherit_setting(ActorCriticsConfig, "twin_critics", True)
    actor_delay: int = inherit_setting(ActorCriticsConfig, "actor_delay", 2)
    initial_temperature: float = setting(
        0.01, "The initial weight alpha of the entropy bonus.", low=1e-12, affects_weights=True
    )
    temperature_lr: float | None = setting(
        None,
        "The initial learning rate of log alpha; null is algo.lr, and 0 keeps alpha constant.",
        low=0,
        is_learning_rate=True,
    )
    target_entropy: float = setting(
        -0.5, "The entropy that alpha is tuned for, per continuous action dimension.", high=0.69
    )
    normalize_rewards: bool = setting(
        True,
        "Divide rewards by a running scale of the discounted return.",
        affects_weights=True,
    )


@dataclass(frozen=True, kw_only=True)
class SACConfig(MaximumEntropyConfig, MultiAgentCriticsConfig):
    family = "sac"

    name: Literal["sac"] = inherit_setting(LearnerConfig, "name", "sac")
    target_entropy_fraction: float = setting(
        0.3, "The target entropy of a discrete action, as a fraction of its maximum.", low=0, high=1
    )
    network: StochasticConfig = group(StochasticConfig(), affects_weights=True)
    critic: CriticConfig = group(CriticConfig((128, 128)), affects_weights=True)


@dataclass(frozen=True, kw_only=True)
class FlashSACConfig(MaximumEntropyConfig):
    family = "flashsac"

    name: Literal["flashsac"] = inherit_setting(LearnerConfig, "name", "flashsac")
    max_noise_repeat: int = setting(
        16,
        "Exploration noise is held for k steps, with P(k) proportional to 1 / k**2 up to this.",
        low=1,
        high=1024,
    )
    network: ResidualActorConfig = group(ResidualActorConfig(), affects_weights=True)
    critic: ResidualCriticConfig = group(ResidualCriticConfig(), affects_weights=True)

    @property
    def depends_on_team_size(self) -> bool:
        return False
