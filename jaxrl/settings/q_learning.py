"""The settings of DQN and PQN. A `float` directly under `algo.` may be traced."""

from dataclasses import dataclass
from typing import Literal

from jaxrl.settings.errors import UserError
from jaxrl.settings.fields import INT32_MAX, group, inherit_setting, setting
from jaxrl.settings.learner import LearnerConfig, Schedule
from jaxrl.settings.network import MAX_WIDTH, Activation, LayersConfig, TorsoConfig
from jaxrl.settings.off_policy import ReplayConfig, TemporalDifferenceConfig
from jaxrl.settings.on_policy import PPOConfig, find_minibatch_error


@dataclass(frozen=True)
class QNetworkConfig(TorsoConfig):
    """A network with one Q-value for each discrete action."""

    hidden_sizes: tuple[int, ...] = inherit_setting(LayersConfig, "hidden_sizes", (64, 64))
    activation: Activation = inherit_setting(LayersConfig, "activation", "relu")
    layer_norm: bool = inherit_setting(LayersConfig, "layer_norm", True)
    dueling: bool = setting(False, "Dueling network: Q = V + A - mean(A), from two streams.")
    stream_size: int | None = setting(
        None,
        "Width of a hidden layer in each dueling stream; null makes the streams linear.",
        low=1,
        high=MAX_WIDTH,
        is_layer_width=True,
    )
    eval_epsilon: float = setting(
        0.01,
        "The trained policy's probability of a random action, with eval.actions=sample.",
        low=0,
        high=1,
        affects_weights=False,
    )


@dataclass(frozen=True, kw_only=True)
class QLearningConfig(LearnerConfig):
    """The settings that `jaxrl.algos.q_learning` reads."""

    requires_discrete_actions = True

    initial_epsilon: float = setting(
        1.0, "Epsilon-greedy exploration: the first probability of a random action.", low=0, high=1
    )
    final_epsilon: float = setting(0.05, "Epsilon decays linearly to this.", low=0, high=1)
    exploration_fraction: float = setting(
        0.2, "The fraction of total_steps over which epsilon decays.", low=1e-9, high=1
    )
    update_rule: Literal["adam", "radam", "rmsprop"] = setting(
        "adam",
        "The built-in optimiser: Adam, rectified Adam or centred RMSprop.",
        is_optimizer_option=True,
    )
    network: QNetworkConfig = group(QNetworkConfig(), affects_weights=True)

    def __post_init__(self) -> None:
        if self.network.stream_size and not self.network.dueling:
            raise UserError("algo.network.stream_size requires algo.network.dueling=true.")

    @property
    def depends_on_team_size(self) -> bool:
        return self.network.separate_weights


@dataclass(frozen=True, kw_only=True)
class DQNConfig(TemporalDifferenceConfig, QLearningConfig):
    family = "replay_q_learning"

    name: Literal["dqn"] = inherit_setting(LearnerConfig, "name", "dqn")
    lr: float = inherit_setting(LearnerConfig, "lr", 4e-3)
    lr_schedule: Schedule = inherit_setting(LearnerConfig, "lr_schedule", "linear")
    batch_size: int = inherit_setting(ReplayConfig, "batch_size", 128)
    tau: float = inherit_setting(TemporalDifferenceConfig, "tau", 0.05)
    n_steps: int = inherit_setting(ReplayConfig, "n_steps", 3)
    double_q: bool = setting(
        True, "Double DQN: the online network selects the action that the target evaluates."
    )
    target_update_interval: int = setting(
        1,
        "Gradient steps between target network updates. With tau=1, each is a hard copy.",
        low=1,
        high=INT32_MAX,
    )
    max_td_error: float | None = setting(
        None, "Clips TD errors to ± this, which gives the Huber loss's gradient.", low=1e-9
    )

    def __post_init__(self) -> None:
        ReplayConfig.__post_init__(self)
        QLearningConfig.__post_init__(self)

    @property
    def is_recurrent(self) -> bool:
        return self.network.memory != "none"


@dataclass(frozen=True, kw_only=True)
class PQNConfig(QLearningConfig):
    family = "online_q_learning"

    name: Literal["pqn"] = inherit_setting(LearnerConfig, "name", "pqn")
    lr: float = inherit_setting(LearnerConfig, "lr", 4e-3)
    q_lambda: float = setting(
        0.9, "The trace decay of Q(lambda); 0 gives one-step Q-learning.", low=0, high=1
    )
    epochs: int = inherit_setting(PPOConfig, "epochs", 2)
    minibatches: int = inherit_setting(PPOConfig, "minibatches", 16)
    reward_scale: float = inherit_setting(TemporalDifferenceConfig, "reward_scale", 1.0)
    max_grad_norm: float | None = inherit_setting(PPOConfig, "max_grad_norm", 10.0)

    def find_divisibility_error(
        self, num_envs: int, devices: int, may_be_recurrent: bool = False
    ) -> str | None:
        return find_minibatch_error(self, self.minibatches, num_envs, devices, may_be_recurrent)
