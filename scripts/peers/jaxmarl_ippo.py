"""JaxMARL's feed-forward IPPO on simple_spread. Its score is the training return.

Its wheel has no baselines, so $JAXMARL_IPPO names baselines/IPPO/ippo_ff_mpe.py in a checkout.
"""

import os
import runpy

import jax
import race

config, algo, steps = race.config, race.algo, race.config["total_steps"]
# Its call to W&B in every update would slow it, and keep its program out of the cache.
jax.experimental.io_callback = lambda *_: None
train = runpy.run_path(os.environ["JAXMARL_IPPO"])["make_train"](
    {
        "ENV_NAME": "MPE_simple_spread_v3",
        "ENV_KWARGS": {},
        "TOTAL_TIMESTEPS": steps,
        "NUM_ENVS": config["num_envs"],
        "NUM_STEPS": algo["rollout_steps"],
        "UPDATE_EPOCHS": algo["epochs"],
        "NUM_MINIBATCHES": algo["minibatches"],
        "LR": algo["lr"],
        "ANNEAL_LR": True,
        "GAMMA": algo["gamma"],
        "GAE_LAMBDA": algo["gae_lambda"],
        "CLIP_EPS": algo["clip"],
        "ENT_COEF": algo["entropy_weight"],
        "VF_COEF": algo["value_weight"],
        "MAX_GRAD_NORM": algo["max_grad_norm"],
        "ACTIVATION": algo["network"]["activation"],
    }
)
key = jax.random.PRNGKey(config["seed"])
compiled = jax.jit(train).lower(key).compile()
if race.seconds:  # It is one program, so the times of its points are interpolated.
    start_time = race.get_elapsed_seconds()
    returns = jax.block_until_ready(compiled(key))["metrics"]["returned_episode_returns"]
    seconds = race.get_elapsed_seconds() - start_time
    # Its log multiplies rewards by the number of agents.
    for percent, score in enumerate(returns.reshape(100, -1).mean(1).tolist(), 1):
        race.record_point(
            steps * percent // 100, score / 3, timestamp=start_time + seconds * percent / 100
        )
race.print_curve()
