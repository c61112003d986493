"""A quadruped learns to follow velocity commands, as in Rudin et al. 2022 (arXiv:2109.11978).

From the root of a checkout: python -m jaxrl.train env=examples.quadruped:joystick
For Menagerie's Go2, add env.kwargs.path=unitree_go2/scene_mjx.xml
"""

from pathlib import Path

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jaxrl.envs import Physics, Robot

MODEL_PATH = Path(__file__).with_name("quadruped.xml")
STEP_SECONDS, ACTION_SCALE = 0.02, 0.6
FEET = "FL", "FR", "RL", "RR"
MAX_COMMAND = np.array([1.1, 0.6, 1.0])  # Forward and left in m/s, and yaw in rad/s.
NOISE = np.repeat([0.03, 0.1, 0.03, 0.01, 0.5, 0], [3, 3, 3, 12, 12, 15])  # For each observation.


def joystick(path: str | Path = MODEL_PATH) -> Robot:
    model = mujoco.MjModel.from_xml_path(str(path))
    pose, height = model.key("home").ctrl, model.key("home").qpos[2]

    def start(key: jax.Array, rest: Physics) -> Physics:
        command_key, velocity_key, delay_key, friction_key = jax.random.split(key, 4)
        friction = jax.random.uniform(friction_key, minval=0.7, maxval=1.3)
        return rest.replace(
            qvel=0.3 * jax.random.normal(velocity_key, rest.qvel.shape),
            command=sample_command(command_key),
            delay=jax.random.uniform(delay_key, maxval=0.5),  # As a fraction of a step.
            friction_scale=friction * getattr(rest, "friction_scale", 1),  # env.friction_scale
            last_action=jnp.zeros(12),
            air_time=jnp.zeros(4),
            noise=jnp.zeros(len(NOISE)),
        )

    def control(physics: Physics, action: jax.Array) -> jax.Array:
        return pose + ACTION_SCALE * (action + physics.delay * (physics.last_action - action))

    def update(key: jax.Array, physics: Physics, action: jax.Array) -> Physics:
        event_key, command_key, push_key, noise_key = jax.random.split(key, 4)
        is_new_command, is_pushed = jax.random.uniform(event_key, (2,)) < STEP_SECONDS / 4
        push = is_pushed * physics.max_push * jax.random.uniform(push_key, (2,), minval=-1)
        return physics.replace(
            qvel=physics.qvel.at[:2].add(push),
            command=jnp.where(is_new_command, sample_command(command_key), physics.command),
            last_action=action,
            air_time=jnp.where(physics.in_contact, 0, physics.air_time + STEP_SECONDS),
            noise=NOISE * jax.random.uniform(noise_key, NOISE.shape, minval=-1),
        )

    def observe(physics: Physics) -> jax.Array:
        joints = physics.qpos[7:] - pose, physics.qvel[6:]
        measured = [*get_base_motion(physics), *joints, physics.last_action, physics.command]
        return jnp.concatenate(measured) + physics.noise

    def observe_privileged(physics: Physics) -> jax.Array:
        return jnp.r_[physics.air_time, physics.qpos[2], physics.friction_scale, physics.delay]

    def reward(before: Physics, action: jax.Array, after: Physics) -> dict[str, jax.Array]:
        velocity, angular_velocity, up = get_base_motion(after)
        is_moving, has_landed = before.command.any(), after.in_contact & (before.air_time > 0)
        per_second = {
            "tracking_linear": 3 * jnp.exp(-2 * jnp.linalg.norm(before.command[:2] - velocity[:2])),
            "tracking_yaw": jnp.exp(-4 * sum_squares(before.command[2] - angular_velocity[2])),
            "alive": 1.0,
            "air_time": 10 * is_moving * has_landed @ (before.air_time.clip(max=0.25) - 0.15),
            "tilt": -5 * sum_squares(up[:2]) - 0.03 * sum_squares(angular_velocity[:2]),
            "height": -30 * sum_squares(after.qpos[2] - height) - sum_squares(velocity[2]),
            "pose": -jnp.where(is_moving, 0.15, 1) * sum_squares(after.qpos[7:] - pose),
            "action_rate": -0.03 * sum_squares(action - before.last_action),
            "torque": -1e-4 * sum_squares(after.actuator_force),
        }
        return {name: STEP_SECONDS * term for name, term in per_second.items()}

    def has_fallen(physics: Physics) -> jax.Array:
        return (physics.body("base").xmat[8] < 0.5) | (physics.qpos[2] < height / 2)

    return Robot(
        path,
        keyframe="home",
        contacts=FEET,
        start=start,
        control=control,
        update=update,
        observe=observe,
        observe_privileged=observe_privileged,
        reward=reward,
        terminated=has_fallen,
        curriculum=lambda progress: {"max_push": jnp.minimum(2 * progress, 1)},  # In m/s.
        frames=round(STEP_SECONDS / model.opt.timestep),
        travels=2,
    )


def get_base_motion(physics: Physics) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The base's velocity and angular velocity, and the world's z axis, in the base's frame."""
    rotation = physics.body("base").xmat.reshape(3, 3)
    return (physics.qvel[:3, None] * rotation).sum(0), physics.qvel[3:6], rotation[2]


def sample_command(key: jax.Array) -> jax.Array:
    """A tenth of the commands are to stand still."""
    uniform = jax.random.uniform(key, (4,), minval=-1)
    return MAX_COMMAND * uniform[:3] * (uniform[3] < 0.8)


def sum_squares(x: jax.Array) -> jax.Array:
    return jnp.square(x).sum()
