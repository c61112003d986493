"""Stable-Baselines3's A2C on Breakout, for its speed. The variants are ways to batch the games."""

import ale_py  # noqa: F401  Registers the games.
import race
import torch
from stable_baselines3 import A2C
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecFrameStack
from torch import nn


class Torso(BaseFeaturesExtractor):
    def __init__(self, space, conv_layers, width):
        super().__init__(space, width)
        self.layers, channels = nn.Sequential(), space.shape[0]
        for out, kernel, stride in conv_layers:
            self.layers.extend([nn.Conv2d(channels, out, kernel, stride), nn.ReLU()])
            channels = out
        features = self.layers(torch.zeros(1, *space.shape)).numel()
        self.layers.extend([nn.Flatten(), nn.Linear(features, width), nn.ReLU()])

    def forward(self, frames):
        return self.layers(frames)


if __name__ == "__main__":
    config, algo, network = race.config, race.algo, race.algo["network"]
    batching = {"dummy": DummyVecEnv, "subprocess": SubprocVecEnv}[race.variant]
    games = make_atari_env("BreakoutNoFrameskip-v4", config["num_envs"], 0, vec_env_cls=batching)
    sizes = {"conv_layers": network["conv_layers"], "width": network["hidden_sizes"][0]}
    model = A2C(
        "CnnPolicy",
        VecFrameStack(games, 4),
        n_steps=algo["rollout_steps"],
        learning_rate=algo["lr"],
        ent_coef=algo["entropy_weight"],
        vf_coef=algo["value_weight"],
        policy_kwargs={"features_extractor_class": Torso, "features_extractor_kwargs": sizes},
    )
    race.run(lambda: model.learn(1600, reset_num_timesteps=False).num_timesteps)
