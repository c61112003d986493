"""Runs an exported joystick policy in C MuJoCo with ONNX Runtime, and no JAX.

python -m jaxrl.export runs/<run> file=policy.onnx
python examples/quadruped_onnx.py policy.onnx [MODEL.xml]
"""

import argparse
from pathlib import Path

import mujoco
import numpy as np
import onnxruntime

STEP_SECONDS, ACTION_SCALE = 0.02, 0.6  # As in quadruped.py.
EPISODE_STEPS, COMMAND_STEPS = 1000, 250
MAX_COMMAND = np.array([1.0, 0.5, 1.0])  # Forward and left in m/s, and yaw in rad/s.
MAX_PUSH = 0.8  # In m/s along x and y, once in the middle of each command.


def run_episode(
    model: mujoco.MjModel, policy: onnxruntime.InferenceSession, generator: np.random.Generator
) -> tuple[list[float], bool]:
    """The error of the planar velocity in each step, and whether the robot fell."""
    data, home = mujoco.MjData(model), model.key("home")
    mujoco.mj_resetDataKeyframe(model, data, home.id)
    mujoco.mj_forward(model, data)
    rotation = data.body("base").xmat.reshape(3, 3)  # A view, which each step updates.
    action, errors = np.zeros(model.nu), []
    for step in range(EPISODE_STEPS):
        if step % COMMAND_STEPS == 0:
            command = generator.uniform(-MAX_COMMAND, MAX_COMMAND)
        if step % COMMAND_STEPS == COMMAND_STEPS // 2:
            data.qvel[:2] += generator.uniform(-MAX_PUSH, MAX_PUSH, 2)
        base = data.qvel[:3] @ rotation, data.qvel[3:6], rotation[2]
        obs = np.concatenate([*base, data.qpos[7:] - home.ctrl, data.qvel[6:], action, command])
        action = policy.run(["actions"], {"obs": obs[None].astype(np.float32)})[0][0]
        data.ctrl = home.ctrl + ACTION_SCALE * action
        mujoco.mj_step(model, data, round(STEP_SECONDS / model.opt.timestep))
        errors.append(float(np.linalg.norm((data.qvel[:3] @ rotation - command)[:2])))
        if rotation[2, 2] < 0.5 or data.qpos[2] < home.qpos[2] / 2:
            return errors, True
    return errors, False


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("policy")
    parser.add_argument("model", nargs="?", default=str(Path(__file__).with_name("quadruped.xml")))
    parser.add_argument("--episodes", type=int, default=100)
    options = parser.parse_args()
    model = mujoco.MjModel.from_xml_path(options.model)
    policy, generator = onnxruntime.InferenceSession(options.policy), np.random.default_rng(0)
    episodes = [run_episode(model, policy, generator) for _ in range(options.episodes)]
    errors, falls = zip(*episodes, strict=True)
    print(f"Mean velocity error {np.concatenate(errors).mean():.3f} m/s.", end=" ")
    print(f"Fell in {sum(falls)} of {options.episodes} episodes.")
