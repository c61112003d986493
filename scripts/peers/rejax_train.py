"""Rejax's PPO, TD3, DQN or PQN. Seeds run under vmap, and with the variant `pmap` on all cores."""

import os

import jax
import race

devices = os.cpu_count() if race.variant == "pmap" else 1
jax.config.update("jax_num_cpu_devices", devices)

import rejax  # noqa: E402 Importing it starts JAX.

EVALUATION_COUNT = 50
TASKS = {
    "cartpole": "CartPole-v1",
    "pendulum": "Pendulum-v1",
    "minatar/breakout": "Breakout-MinAtar",
    "minatar/space_invaders": "SpaceInvaders-MinAtar",
}
# From configs/gymnax/ in Rejax's repository, but evaluated less often.
PUBLISHED = {
    ("ppo", "cartpole"): {
        **{"num_envs": 5, "num_steps": 100, "num_epochs": 5, "num_minibatches": 5},
        **{"learning_rate": 7.5e-4, "max_grad_norm": 0.5, "agent_kwargs": {"activation": "tanh"}},
        "eval_freq": 5000,
    },
    ("td3", "pendulum"): {
        **{"num_envs": 1, "buffer_size": 10_000, "fill_buffer": 1000, "batch_size": 100},
        **{"learning_rate": 1e-3, "polyak": 0.95, "max_grad_norm": 100},
        **{"normalize_observations": True, "eval_freq": 500},
    },
}


def translate_settings(algo: dict) -> dict:
    network = algo["network"]
    activation = {"activation": network["activation"]}
    shared = {
        "num_envs": race.config["num_envs"],
        "learning_rate": algo["lr"],
        "gamma": algo["gamma"],
        "normalize_observations": algo["normalize_obs"],
        "eval_freq": race.config["total_steps"] // EVALUATION_COUNT,
    }
    if "buffer_steps" in algo:
        shared |= {
            "num_epochs": algo["gradient_steps"] // algo["rollout_steps"],
            "batch_size": algo["batch_size"],
            "buffer_size": algo["buffer_steps"],
            "fill_buffer": algo["warmup_steps"],
            # It moves its targets once for all the gradient steps of two steps of its environments.
            "polyak": (1 - algo["tau"]) ** (algo["gradient_steps"] // algo["rollout_steps"]),
        }
    else:
        shared |= {
            "num_steps": algo["rollout_steps"],
            "num_epochs": algo["epochs"],
            "num_minibatches": algo["minibatches"],
        }
    # Except in PPO, its networks are always 2 x 64, as jaxrl's are by default.
    if algo["name"] == "td3":
        return shared | {"actor_kwargs": activation, "critic_kwargs": {**activation}}
    if algo["name"] in ("dqn", "pqn"):
        shared |= {
            "eps_end": algo["final_epsilon"],
            "exploration_fraction": algo["exploration_fraction"] * EVALUATION_COUNT,
        }
        if algo["name"] == "dqn":
            return shared | {"ddqn": algo["double_q"], "agent_kwargs": activation}
        return shared | {"td_lambda": algo["q_lambda"], "max_grad_norm": algo["max_grad_norm"]}
    return shared | {
        "gae_lambda": algo["gae_lambda"],
        "clip_eps": algo["clip"],
        "ent_coef": algo["entropy_weight"],
        "max_grad_norm": algo["max_grad_norm"],
        "agent_kwargs": {"hidden_layer_sizes": network["hidden_sizes"], **activation},
    }


def map_over_seeds(function, **options):
    return jax.jit(function, **options) if seeds == 1 else jax.pmap(jax.vmap(function), **options)


def train() -> int:
    global state
    state = jax.block_until_ready(advance(state))
    return int(state.global_step.max())


name, seeds, key = race.algo["name"], race.config["num_seeds"], jax.random.PRNGKey(race.seed)
settings = PUBLISHED[name, race.task] if race.variant == "own" else translate_settings(race.algo)
learner = rejax.get_algo(name).create(
    env=TASKS[race.task],
    total_timesteps=settings["eval_freq"],
    skip_initial_evaluation=True,
    **settings,
)
without_evaluation = learner.replace(eval_callback=lambda *_: None)


def initialize_state(key):
    """Without weak types, which would make the second call compile again."""
    return jax.tree.map(
        lambda x: jax.numpy.array(x, jax.numpy.result_type(x)), learner.init_state(key)
    )


keys = key if seeds == 1 else jax.random.split(key, (devices, seeds // devices))
state = map_over_seeds(initialize_state)(keys)
advance = map_over_seeds(
    lambda state: without_evaluation.train(train_state=state)[0], donate_argnums=0
)
returns = map_over_seeds(lambda state: learner.eval_callback(learner, state, state.rng)[1])
race.run(train, lambda: float(returns(state).mean()) if seeds == 1 else None)
