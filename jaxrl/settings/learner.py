"""The settings that every algorithm has."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from jaxrl.settings.errors import describe_divisibility_error
from jaxrl.settings.fields import Validated, setting

Schedule = Literal["linear", "cosine", "cosine_to_half", "constant"]


@dataclass(frozen=True, kw_only=True)
class LearnerConfig(metaclass=Validated):
    family: ClassVar[str]  # Algorithms of one family share presets, and can exchange weights.
    custom_algorithm: ClassVar[Any] = None  # The `Algorithm`, unless it is built in.
    requires_discrete_actions: ClassVar[bool] = False
    # `ReplayConfig` declares these as settings.
    batch_size = buffer_steps = warmup_steps = 0
    if TYPE_CHECKING:

        @property
        def network(self) -> Any: ...

    name: str = setting("", "The algorithm; choose it with algo=.")
    rollout_steps: int = setting(
        32, "Rollout length: steps of each environment between updates.", low=1, high=2**27
    )
    lr: float = setting(1e-3, "The initial learning rate.", low=0, is_learning_rate=True)
    lr_schedule: Schedule = setting(
        "linear",
        "How the learning rate decays over the run; linear and cosine end at 0.",
        is_learning_rate=True,
    )
    gamma: float = setting(0.99, "The discount factor.", low=0, high=1)
    normalize_obs: bool = setting(
        True,
        "Normalise observations, except pixels, by their running mean and variance.",
        affects_weights=True,
    )
    stagger_episodes: bool = setting(
        False, "Starts each first episode at a random step count, to spread the time limits."
    )

    @property
    def depends_on_team_size(self) -> bool:
        """Whether its weights fit only a team of the size that it was trained with."""
        return True

    @property
    def has_channel(self) -> bool:
        """Whether some agents communicate even with `comm=none`."""
        return False

    def find_divisibility_error(
        self, num_envs: int, devices: int, may_be_recurrent: bool = False
    ) -> str | None:
        """Returns a message if the batch cannot be sharded over `devices`, and otherwise None.

        `may_be_recurrent` is whether a channel or a custom torso may make the network recurrent.
        """
        return describe_divisibility_error("num_envs", num_envs, devices, f"devices={devices}")
