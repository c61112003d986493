"""`fit` validates the settings before it imports JAX, and then trains."""

import random
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from jaxrl.runner.configuration import composition, custom_code
from jaxrl.runner.reporting import dashboards
from jaxrl.runner.training.results import Callback, Result
from jaxrl.settings.errors import UserError

if TYPE_CHECKING:
    import flax.linen as nn

    from jaxrl.algos import Algorithm
    from jaxrl.algos.components import Optimizer
    from jaxrl.envs import Env, HostEnv, Robot


def fit(
    *overrides: str,
    algo: "Algorithm[Any] | str | None" = None,
    env: "Robot | Env | HostEnv | str | None" = None,
    comm: str | None = None,
    actor_torso: "nn.Module | str | None" = None,
    critic_torso: "nn.Module | str | None" = None,
    optimizer: "Optimizer | Callable[..., Optimizer] | str | None" = None,
    loss: Callable[..., Any] | str | None = None,
    callback: Callback | None = None,
) -> Result:
    """Trains as `python -m jaxrl.train` does, from the same overrides.

    >>> result = fit("algo=ppo", "env=cartpole", "seed=1", optimizer=optax.adamw)

    Args:
        algo: A custom `jaxrl.algos.Algorithm`, or a name.
        env: A custom environment, `Robot` or `HostEnv`, or a name.
        actor_torso, critic_torso, optimizer, loss: As each algorithm's `init` takes them.
        callback: Called after each chunk, about twice a second, with an object that has `step`,
            `state`, `metrics` and `member`. If it returns True, the run ends.

    Raises:
        UserError: For an invalid override, before anything compiles.
        RunError: If training diverges or the run cannot be saved.
        KeyboardInterrupt: After saving, on Ctrl-C or SIGTERM.
    """
    start_time, values = time.monotonic(), composition.parse(overrides)
    arguments = {
        "algo": algo,
        "env": env,
        "comm": comm,
        "actor_torso": actor_torso,
        "critic_torso": critic_torso,
        "optimizer": optimizer,
        "loss": loss,
    }
    given = {key: value for key, value in arguments.items() if value is not None}
    if duplicates := given.keys() & values.keys():
        key = min(duplicates)
        raise UserError(f"{key} is given twice. Leave out the override {key}=, or the argument.")
    if not (callback is None or callable(callback)):
        raise UserError(f"callback must be a function, not {callback!r}.")
    values, objects = custom_code.split_objects(values | given)
    request = composition.build_request(values, objects)
    configs = request.resolve_configs("cpu").values()
    for config in configs:
        dashboards.check_dependencies(config.log)

    random_state = random.getstate()  # Importing rich draws from the global generator.
    from jaxrl.runner.training import launch  # After validation, since it imports JAX.

    random.setstate(random_state)
    return launch.train(
        request, [config.devices for config in configs], objects, callback, start_time
    )
