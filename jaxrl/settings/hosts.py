"""The settings of multi-host training. They are not stored in a run's config.yaml."""

import os
import re
from dataclasses import dataclass, replace
from typing import Self

from jaxrl.settings.errors import UserError
from jaxrl.settings.fields import setting

_RANK_VARIABLE = "JAXRL_HOST_RANK"


@dataclass(frozen=True)
class HostsConfig:
    count: int | None = setting(
        None,
        "The number of training processes; null is srun's task count, or 1.",
        low=1,
        high=2**20,
    )
    coordinator: str | None = setting(
        None, "HOST:PORT of process 0; null takes it from the launcher.", is_name=True
    )
    rank: int | None = setting(
        None, f"This process's rank; null is ${_RANK_VARIABLE} or the launcher's.", low=0
    )
    timeout: int = setting(
        100,
        "The heartbeat timeout in seconds, after which a host counts as failed.",
        low=2,
        high=86_400,
    )

    def __post_init__(self) -> None:
        if self.coordinator and not re.fullmatch(r".+:\d{1,5}", self.coordinator):
            raise UserError(f"Expected hosts.coordinator=HOST:PORT, not '{self.coordinator}'.")
        if self.rank is not None and self.count is not None and self.rank >= self.count:
            raise UserError(f"hosts.rank={self.rank} must be below hosts.count={self.count}.")

    def resolve_from_environment(self) -> Self:
        # Only srun sets this variable, so a process that a batch script starts directly is alone.
        count = self.count or (
            None if _is_in_srun_shell() else _read_integer_variable("SLURM_STEP_NUM_TASKS")
        )
        if not count and (self.coordinator or self.rank is not None):
            raise UserError(
                "hosts.coordinator and hosts.rank require a count, such as hosts.count=2."
            )
        return replace(
            self,
            count=count or 1,
            rank=_read_integer_variable(_RANK_VARIABLE) if self.rank is None else self.rank,
        )


def get_bound_gpu_ids() -> list[int] | None:
    """All visible GPUs if the launcher has bound them to this task; None leaves the choice to JAX.

    JAX takes the GPU whose index is the task's on its node, but bound GPUs are numbered from 0.
    """
    visible = os.environ.get("CUDA_VISIBLE_DEVICES") or os.environ.get("ROCR_VISIBLE_DEVICES")
    if not visible or os.environ.get("JAX_LOCAL_DEVICE_IDS") or "SLURM_LOCALID" not in os.environ:
        return None
    gpu_count = len(visible.split(","))
    gpus_per_task = os.environ.get("SLURM_GPUS_PER_TASK", "").rpartition(":")[2]  # [type:]count
    return list(range(gpu_count)) if str(gpu_count) in ("1", gpus_per_task) else None


def _is_in_srun_shell() -> bool:
    """Whether this process was started from `srun --pty bash`, whose other tasks run no jaxrl."""
    if "SLURM_PTY_PORT" not in os.environ:
        return False
    if (task_pid := _read_integer_variable("SLURM_TASK_PID")) is None:
        return True
    # The tasks of a second srun inherit that shell's variables, but not its terminal.
    return task_pid != os.getpid() and _has_controlling_terminal()


def _has_controlling_terminal() -> bool:
    try:
        os.close(os.open(os.ctermid(), os.O_RDONLY))
    except OSError:
        return False
    return True


def _read_integer_variable(variable: str) -> int | None:
    text = os.environ.get(variable)
    if text and not text.isdecimal():
        raise UserError(f"${variable} must be an integer, not '{text}'.")
    return int(text) if text else None
