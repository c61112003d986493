"""The settings of off-policy algorithms. A `float` directly under `algo.` may be traced."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from jaxrl.settings.errors import UserError, describe_divisibility_error
from jaxrl.settings.fields import INT32_MAX, group, inherit_setting, setting
from jaxrl.settings.learner import LearnerConfig, Schedule
from jaxrl.settings.network import CriticConfig, DeterministicConfig, StochasticConfig, View


@dataclass(frozen=True)
class OpponentsConfig:
    """How the second side differs from the first, in an environment with two."""

    comm: Literal["same", "none", "commnet", "ic3net", "tarmac", "sarnet"] = setting(
        "same", "The channel of the opposing side."
    )
    view: Literal["same"] | View = setting("same", "The inputs of the opposing side's critics.")

    @property
    def has_channel(self) -> bool:
        """Whether they have a channel even if the first side has none."""
        return self.comm not in ("same", "none")


@dataclass(frozen=True, kw_only=True)
class ReplayConfig(LearnerConfig):
    """The settings that `jaxrl.algos.off_policy` reads, for any algorithm with a replay buffer."""

    gradient_steps: int = setting(
        32,
        "Gradient steps after each rollout; sets the update-to-data ratio.",
        low=1,
        high=INT32_MAX,
    )
    batch_size: int = setting(
        256,
        "Steps in each minibatch, on all devices together.",
        low=1,
        high=2**24,
        scales_on_accelerator=True,
    )
    buffer_steps: int = setting(
        1_000_000,
        "Replay buffer capacity in steps, rounded up to whole rollouts.",
        low=1,
        high=2**30,
        scales_on_accelerator=True,
    )
    warmup_steps: int = setting(
        10_000,
        "Steps in the replay buffer before learning starts.",
        low=0,
        scales_on_accelerator=True,
    )
    n_steps: int = setting(
        1, "n-step returns: the number of rewards before the target bootstraps.", low=1, high=128
    )

    def __post_init__(self) -> None:
        if self.warmup_steps > self.buffer_steps:
            raise UserError(
                f"algo.warmup_steps={self.warmup_steps} is more than "
                f"algo.buffer_steps={self.buffer_steps}, so learning would never begin."
            )


@dataclass(frozen=True, kw_only=True)
class TemporalDifferenceConfig(ReplayConfig):
    """The settings that `jaxrl.algos.temporal_difference` reads, and those of target networks."""

    rollout_steps: int = inherit_setting(LearnerConfig, "rollout_steps", 8)
    lr_schedule: Schedule = inherit_setting(LearnerConfig, "lr_schedule", "constant")
    tau: float = setting(
        0.01, "Polyak averaging coefficient of the target networks.", low=0, high=1
    )
    reward_scale: float = setting(
        1.0, "Rewards are multiplied by this in the TD target.", low=1e-9, affects_weights=True
    )
    max_grad_norm: float | None = setting(
        None,
        "Gradient clipping by global norm, for each optimiser separately.",
        low=1e-9,
        is_optimizer_option=True,
    )
    prioritized: bool = setting(False, "Prioritised experience replay (PER), by TD error.")
    priority_exponent: float = setting(
        0.8, "Prioritised replay alpha: P(i) is proportional to priority_i ** alpha.", low=0, high=8
    )
    importance_exponent: float = setting(
        0.6, "Prioritised replay beta: the exponent of the importance weights.", low=0, high=1
    )
    max_priority: float = setting(2.0, "The upper bound on a priority.", low=0.01, high=1e4)

    @property
    def is_recurrent(self) -> bool:
        """Whether these settings alone may make the replay buffer hold segments."""
        return False

    def find_divisibility_error(
        self, num_envs: int, devices: int, may_be_recurrent: bool = False
    ) -> str | None:
        multiple, divisors = devices, f"devices={devices}"
        if may_be_recurrent or self.is_recurrent:
            multiple *= self.rollout_steps
            divisors += f" and segments of algo.rollout_steps={self.rollout_steps}"
        batch_size_error = describe_divisibility_error(
            "algo.batch_size", self.batch_size, multiple, divisors
        )
        return super().find_divisibility_error(num_envs, devices) or batch_size_error


@dataclass(frozen=True, kw_only=True)
class ActorCriticsConfig(TemporalDifferenceConfig):
    """The settings that `jaxrl.algos.actor_critics` reads."""

    critic_lr: float | None = setting(
        None, "The critics' initial learning rate; null is algo.lr.", low=0, is_learning_rate=True
    )
    twin_critics: bool = setting(
        False,
        "Clipped double Q-learning: targets use the minimum of two critics.",
        affects_weights=True,
    )
    actor_delay: int = setting(
        1, "Policy delay: critic steps for each actor step.", low=1, high=INT32_MAX
    )


@dataclass(frozen=True, kw_only=True)
class MultiAgentCriticsConfig(ActorCriticsConfig):
    """The settings of an actor with a Q-network for each agent."""

    if TYPE_CHECKING:

        @property
        def network(self) -> DeterministicConfig | StochasticConfig: ...

    critic: CriticConfig = group(CriticConfig(), affects_weights=True)
    opponents: OpponentsConfig = group(OpponentsConfig(), affects_weights=True)

    @property
    def depends_on_team_size(self) -> bool:
        separate_weights = self.network.separate_weights or self.critic.separate_weights
        return separate_weights or self.critic.view != "own"

    @property
    def has_channel(self) -> bool:
        return self.opponents.has_channel

    @property
    def is_recurrent(self) -> bool:
        return self.has_channel or {self.network.memory, self.critic.memory} != {"none"}


@dataclass(frozen=True, kw_only=True)
class OffPolicyConfig(MultiAgentCriticsConfig):
    """The settings of DDPG, TD3, MADDPG and MATD3."""

    family = "off_policy"

    name: Literal["ddpg", "td3", "maddpg", "matd3"] = inherit_setting(
        LearnerConfig, "name", "maddpg"
    )
    target_noise: float = setting(
        0.0, "Target policy smoothing: the noise's standard deviation.", low=0
    )
    target_noise_clip: float = setting(0.5, "The target policy noise is clipped to ± this.", low=0)
    action_penalty: float = setting(
        1e-3, "Weight of the L2 penalty on the actor's pre-activations.", low=0
    )
    value_penalty: float = setting(0.0, "Weight of the L2 penalty on the Q-values.", low=0)
    network: DeterministicConfig = group(DeterministicConfig(), affects_weights=True)
