"""The settings of a training run."""

import contextlib
import functools
import itertools
import json
import math
from collections.abc import Container, Mapping
from dataclasses import asdict, dataclass
from typing import Any, Literal

from jaxrl.settings import custom_algorithms, tasks
from jaxrl.settings.algorithms import CONFIG_TYPES
from jaxrl.settings.comm import CommConfig, NoCommConfig
from jaxrl.settings.env import EnvConfig
from jaxrl.settings.errors import (
    UserError,
    make_immutable_setting_error,
    make_untrusted_import_error,
)
from jaxrl.settings.fields import (
    INT32_MAX,
    build,
    group,
    list_traced_fields,
    merge_dotted_values,
    setting,
)
from jaxrl.settings.learner import LearnerConfig
from jaxrl.settings.on_policy import PPOConfig

_MAX_BATCH_STEPS = 2**27  # Steps between updates, which are all in memory at once.
MAX_MEMBERS = 4096
COMPONENTS = ("actor_torso", "critic_torso", "optimizer", "loss")


@dataclass(frozen=True)
class EvalConfig:
    every: int | None = setting(
        None,
        "Steps between evaluations; null is a tenth of the run.",
        low=1,
        affects_program=False,
        affects_learning=False,
    )
    episodes: int = setting(
        32, "Episodes in each evaluation.", low=1, high=2**24, affects_learning=False
    )
    actions: Literal["greedy", "sample"] = setting(
        "greedy", "Greedy (deterministic) or sampled actions in evaluations."
    )
    device: Literal["auto", "cpu", "training"] = setting(
        "auto",
        "cpu evaluates while an accelerator keeps training; auto does so for a lanes kernel.",
    )


@dataclass(frozen=True)
class CheckpointConfig:
    every: int | None = setting(None, "Steps between checkpoints; null is once a minute.", low=1)
    keep: int | Literal["all"] = setting(2, "The number of most recent checkpoints to keep.", low=1)
    replay: bool = setting(
        True, "Save the replay buffer too. Without it, a resumed run warms up again."
    )


@dataclass(frozen=True)
class LogConfig:
    every: int | None = setting(
        None, "Steps between records in metrics.jsonl; null is 1% of the run.", low=1
    )
    tensorboard: bool = setting(
        True, "Also write the metrics for TensorBoard, in the run directory."
    )
    wandb: bool = setting(False, "Also send the metrics to Weights & Biases.")
    wandb_project: str | None = setting(
        None, "The Weights & Biases project; null is $WANDB_PROJECT, or else jaxrl."
    )


@dataclass(frozen=True)
class RunConfig:
    seed: int = setting(
        0,
        "The random seed.",
        low=0,
        high=2**32 - 1,
        affects_program=False,
        affects_learning=False,
    )
    num_seeds: int = setting(
        1,
        "The number of seeds to train, counting up from seed.",
        low=1,
        high=MAX_MEMBERS,
        affects_program=False,
    )
    grid: tuple[str, ...] = setting(
        (),
        "The sweep over members. Set it with lists, as in algo.lr=1e-3,3e-3.",
        affects_program=False,
    )
    total_steps: int = setting(
        1_000_000,
        "Environment steps, rounded up to whole batches.",
        low=1,
        affects_program=False,
        resumable=True,
        scales_on_accelerator=True,
    )
    num_envs: int = setting(
        96, "Parallel environments, over all devices.", low=1, scales_on_accelerator=True
    )
    devices: int | Literal["auto"] = setting(
        "auto",
        "The number of GPUs, or of CPU cores, to use.",
        low=1,
        high=1024,
        affects_learning=False,
        resumable=True,
    )
    preset: Literal["auto", "cpu", "accelerator", "locomotion", "reference", "none"] = setting(
        "auto",
        "Which tuned settings to start from; auto follows the hardware.",
        affects_program=False,
        affects_learning=False,
    )
    init_from: str | None = setting(
        None,
        "Warm start: a run whose best weights and normalisers to load.",
        affects_program=False,
        is_verbatim=True,
    )
    actor_torso: str | None = setting(
        None,
        "<module>:<name> of a Flax module for the actor's hidden layers.",
        resumable=True,
        is_name=True,
    )
    critic_torso: str | None = setting(
        None,
        "<module>:<name> of a Flax module for the critic's hidden layers.",
        resumable=True,
        is_name=True,
    )
    optimizer: str | None = setting(
        None,
        "<module>:<name> of an Optax optimiser, such as optax:adamw.",
        resumable=True,
        is_name=True,
    )
    loss: str | None = setting(
        None,
        "<module>:<name> of a function that replaces the algorithm's loss.",
        resumable=True,
        is_name=True,
    )
    custom_algo: str | None = setting(
        None, "The source of a custom algorithm; choose it with algo=.", resumable=True
    )
    algo: LearnerConfig = group(PPOConfig(), options=CONFIG_TYPES)
    env: EnvConfig = EnvConfig()
    comm: CommConfig = group(NoCommConfig(), affects_weights=True)
    eval: EvalConfig = group(EvalConfig(), resumable=True)
    checkpoint: CheckpointConfig = group(
        CheckpointConfig(), affects_program=False, affects_learning=False, resumable=True
    )
    log: LogConfig = group(
        LogConfig(), affects_program=False, affects_learning=False, resumable=True
    )

    def __post_init__(self) -> None:
        for key in (*COMPONENTS, "custom_algo"):
            if (name := getattr(self, key)) is not None and not tasks.is_custom(name):
                raise UserError(f"Expected {key}=<module>:<name>, not '{name}'.")
        if self.seed + self.num_seeds > 2**32:
            raise UserError(f"seed + num_seeds must be at most {2**32:,}.")

    @staticmethod
    def from_tree(tree: Mapping[str, Any], algo_type: type | None = None) -> "RunConfig":
        """Builds it from nested values. Without `algo_type`, a custom algorithm's class is
        inferred."""
        if tree.get("custom_algo") and isinstance(algo := tree.get("algo"), Mapping):
            algo_type = algo_type or custom_algorithms.infer_config_type(algo, LearnerConfig)
            tree = {**tree, "algo": build(algo_type, algo, "algo.")}
        return build(RunConfig, tree)

    def override(self, values: Mapping[str, Any], algo_type: type | None = None) -> "RunConfig":
        """A copy with `values` at their dotted keys."""
        return self.from_tree(
            merge_dotted_values(asdict(self), values), algo_type or type(self.algo)
        )

    @property
    def member_overrides(self) -> list[dict[str, float]]:
        """The settings that distinguish each member. Seeds vary fastest."""
        axes: dict[str, Any] = {}
        for entry in self.grid:
            key, _, numbers = entry.partition("=")
            with contextlib.suppress(ValueError):
                axes[key] = json.loads(f"[{numbers}]")
            if key not in get_traced_keys(type(self.algo)) or not axes.get(key):
                raise UserError(f"Cannot read '{entry}' in grid. Write lists as algo.lr=1e-3,3e-3.")
        if "seed" in axes and self.num_seeds > 1:
            raise UserError("Give either several values of seed, or num_seeds.")
        axes["seed"] = axes.pop("seed", range(self.seed, self.seed + self.num_seeds))
        if (count := math.prod(map(len, axes.values()))) > MAX_MEMBERS:
            raise UserError(f"That makes {count:,} members, and the limit is {MAX_MEMBERS:,}.")
        return [dict(zip(axes, x, strict=True)) for x in itertools.product(*axes.values())]

    @functools.cached_property
    def members(self) -> list["RunConfig"]:
        """Each member's settings, as those of a single run."""
        return [self.override({"num_seeds": 1, "grid": ()} | x) for x in self.member_overrides]

    @property
    def title(self) -> str:
        members = f", {len(self.members)} members" if len(self.members) > 1 else ""
        return f"{self.algo.name} on {self.env.name}{members}"

    @property
    def batch_steps(self) -> int:
        return self.num_envs * self.algo.rollout_steps

    @property
    def total_updates(self) -> int:
        return self.count_updates(self.total_steps)

    @property
    def choices(self) -> dict[str, str | None]:
        algo = self.custom_algo or self.algo.name
        groups = {"algo": algo, "env": self.env.name, "comm": self.comm.name}
        return groups | {key: getattr(self, key) for key in COMPONENTS}

    @property
    def custom_code(self) -> dict[str, str]:
        """The choices that were passed as objects, or that name a module, as `gym/module:Task-v0`
        does."""
        return {
            k: x for k, x in self.choices.items() if x and (":" in x or x == tasks.PASSED_AS_OBJECT)
        }

    def count_updates(self, steps: int) -> int:
        return math.ceil(steps / self.batch_steps)

    def find_divisibility_error(self, devices: int) -> str | None:
        """Returns a message if the batch cannot be sharded over `devices`, and otherwise None."""
        may_be_recurrent = bool(self.comm.name != "none" or self.actor_torso or self.critic_torso)
        return self.algo.find_divisibility_error(self.num_envs, devices, may_be_recurrent)

    def check_choices(
        self, repeated: Mapping[str, Any], required_keys: Container[str] | None = None
    ) -> None:
        """Requires `repeated` to name each custom module in `required_keys` (by default, all).

        A run directory is untrusted, so its files alone never cause an import.
        """
        for key, name in self.choices.items():
            repeated_name = repeated.get(key)
            if repeated_name not in (None, name) and not tasks.may_be_same_object(
                name, repeated_name
            ):
                raise make_immutable_setting_error(key, name or "null")
        for key, name in self.custom_code.items():
            is_required = required_keys is None or key in required_keys
            if is_required and not repeated.get(key):
                raise make_untrusted_import_error("This run", key, name)

    def check_sizes(self) -> None:
        """Rejects sizes that are each valid but incompatible with each other."""
        if message := self.find_divisibility_error(1 if self.devices == "auto" else self.devices):
            raise UserError(message)
        if self.batch_steps > _MAX_BATCH_STEPS:
            raise UserError(
                f"num_envs x algo.rollout_steps is {self.batch_steps:,}, and the limit is "
                f"{_MAX_BATCH_STEPS:,}. Lower one of them."
            )
        if self.total_updates > INT32_MAX:
            raise UserError(
                f"total_steps needs over {INT32_MAX:,} updates. Lower it, or raise num_envs."
            )


def get_traced_keys(*custom_types: type) -> set[str]:
    """Returns the keys of the settings that may differ between the members of a run."""
    types = *CONFIG_TYPES, *custom_types
    return {
        "seed",
        *(f"algo.{name}" for config_type in types for name in list_traced_fields(config_type)),
    }
