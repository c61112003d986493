"""What the GPU benchmark runs, part by part, with the most valuable first."""

import json
import math

from gpu.scheduler import Job

SEEDS = 0, 1, 2  # No preset was tuned on these.
HOPPER_TARGET = 3000
# Every algorithm and channel, with the preset that an accelerator gets by default.
LEARNERS = (
    "algo=matd3 env=mpe/simple_spread comm=sarnet",
    "algo=maddpg env=mpe/simple_spread",
    "algo=mappo env=mpe/simple_spread comm=commnet",
    "algo=reinforce env=traffic_junction comm=ic3net",
    "algo=ppo env=traffic_junction comm=tarmac",
    "algo=ppo env=cartpole",
    "algo=dppo env=cartpole",
    "algo=a2c env=cartpole",
    "algo=a3c env=cartpole",
    "algo=acktr env=cartpole",
    "algo=ddpg env=pendulum",
    "algo=td3 env=pendulum",
    "algo=sac env=pendulum",
    "algo=flashsac env=pendulum preset=accelerator total_steps=2e6",
    "algo=dqn env=cartpole",
    "algo=pqn env=cartpole",
)
# The return to reach. Without a finite one, it is the best of the peer's whole recipe.
RACE_TARGETS = {"playground/Go1JoystickFlatTerrain": 28, "brax/ant": math.inf}
# Those that take longest to compile come first.
MODELS = "humanoid", "g1", "ant", "go1", "halfcheetah", "hopper"
BATCH_SIZES = {"lanes": (4096, 32768, 131072), "warp": (8192, 32768, 131072), "vmap": (8192, 32768)}
VARIANT_MODELS = "hopper", "go1"
# Changes to `jaxrl.lanes.backend.cuda.TARGET`.
VARIANTS = (
    {},
    {"fast_division": True},
    {"fast_division": True, "block_size": 128},
    {"fast_division": True, "block_size": 128, "branch_scope": "warp"},
    {"fast_division": True, "block_size": 128, "branch_scope": "block"},
    {"fast_division": True, "block_size": 256, "branch_scope": "block"},
    {"fast_division": True, "max_function_size": 0},
)


def make_training_job(overrides: str, mode: str = "timed") -> Job:
    return Job(overrides, "gpu.training", (mode, *overrides.split()))


def make_seed_jobs(task: str) -> list[Job]:
    return [make_training_job(f"algo=ppo env={task} seed={seed}") for seed in SEEDS]


def make_peer_job(task: str) -> Job:
    arguments = task, str(RACE_TARGETS[task]), str(SEEDS[0])
    return Job(f"Brax's PPO on {task}", "gpu.brax_training", arguments)


def make_physics_job(model: str, engine: str, variant: dict | None = None) -> Job:
    sizes = ",".join(map(str, BATCH_SIZES[engine]))
    arguments = model, engine, sizes, json.dumps(variant or {})
    name = f"{model} on {engine}" if variant is None else f"{model} with {json.dumps(variant)}"
    return Job(name, "gpu.physics", arguments)


LAUNCH_JOB = Job("kernel launches", "gpu.launches", ("algo=ppo", "env=hopper"))
PARTS = {
    "hopper": [*make_seed_jobs("hopper"), LAUNCH_JOB],
    "learners": [make_training_job(overrides, "untimed") for overrides in LEARNERS],
    "physics": [make_physics_job(model, engine) for model in MODELS for engine in BATCH_SIZES],
    "races": [job for task in RACE_TARGETS for job in (make_peer_job(task), *make_seed_jobs(task))],
    "variants": [make_physics_job(x, "lanes", y) for x in VARIANT_MODELS for y in VARIANTS],
    "assembly": [Job(model, "gpu.assembly", (model,)) for model in reversed(MODELS)],
}
DEFAULT_PARTS = ["hopper", "learners", "physics", "races"]
