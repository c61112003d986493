"""Brax's PPO on its positional back end or on Playground, and its published recipes for a GPU."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import jax
from brax import envs
from brax.training.agents.ppo import networks
from brax.training.agents.ppo import train as ppo

_GPU_SIZES = {
    **{"num_timesteps": 50_000_000, "num_envs": 4096, "num_evals": 21},
    **{"num_minibatches": 32, "num_updates_per_batch": 4},
}
_RECIPES = {
    # Ant's is from Brax's training notebook. It gives none for hopper.
    "brax/ant": {
        **_GPU_SIZES,
        **{"unroll_length": 5, "batch_size": 2048, "discounting": 0.97},
        **{"entropy_cost": 1e-2, "reward_scaling": 10, "learning_rate": 3e-4},
    },
    "brax/hopper": {
        **_GPU_SIZES,
        **{"unroll_length": 10, "batch_size": 512, "discounting": 0.995},
        **{"entropy_cost": 1e-3, "reward_scaling": 1, "learning_rate": 1e-3},
    },
}


def get_recipe(task: str) -> dict[str, Any]:
    """Arguments for `train`. A Playground robot's are those that its package ships."""
    if task in _RECIPES:
        return _RECIPES[task]
    from mujoco_playground.config import locomotion_params

    recipe = dict(locomotion_params.brax_ppo_config(task.removeprefix("playground/")))
    factory = functools.partial(networks.make_ppo_networks, **recipe["network_factory"])
    # Twice the evaluations, for a finer curve, with the same number of steps between resets.
    schedule = {
        "num_evals": 2 * recipe["num_evals"] - 1,
        "num_resets_per_eval": recipe["num_resets_per_eval"] // 2,
    }
    return recipe | schedule | {"network_factory": factory}


def train(
    task: str, settings: dict[str, Any], seed: int, callback: Callable[[int, Any], bool]
) -> None:
    """Calls `callback(step, metrics)` after each evaluation, and stops if it returns True."""

    def report_progress(step: int, metrics: Any) -> None:
        if callback(step, metrics):
            raise TimeoutError

    jax.device_put_replicated = _device_put_replicated
    # MJX's zero-size arrays crash Shardy under Brax's `pmap`, in JAX 0.11.2.
    jax.config.update("jax_use_shardy_partitioner", False)
    suite, name = task.split("/")
    defaults: dict[str, Any] = {"episode_length": 1000, "normalize_observations": True}
    if suite == "playground":
        from mujoco_playground import registry, wrapper

        engine = "warp" if jax.default_backend() == "gpu" else "jax"  # Warp is its default.
        env = registry.load(name, config_overrides={"impl": engine})
        defaults["wrap_env_fn"] = wrapper.wrap_for_brax_training
    else:
        env = envs.get_environment(name, backend="positional")
    with contextlib.suppress(TimeoutError):
        ppo.train(
            env,
            deterministic_eval=True,
            progress_fn=report_progress,
            seed=seed,
            **defaults | settings,
        )


def _device_put_replicated(tree: Any, devices: list[Any]) -> Any:
    """Brax's trainer calls this, and JAX 0.10 removed it."""
    sharding = jax.NamedSharding(jax.sharding.Mesh(devices, "devices"), jax.P("devices"))
    return jax.tree.map(
        lambda x: jax.device_put(jax.numpy.stack([x] * len(devices)), sharding), tree
    )
