"""Atari games, emulated by ale-py's vector environment (Bellemare et al. 2013, arXiv:1207.4708).

ale-py provides no-op starts, a frame skip of 4, and stacks of 4 greyscale 84 x 84 frames.
"""

import functools
from typing import Any

import numpy as np

from jaxrl.envs.batching import apply_host_engine
from jaxrl.envs.host import DEFAULT_MAX_STEPS, HostEnv
from jaxrl.envs.protocol import TimeStep
from jaxrl.envs.spaces import Discrete, Spec
from jaxrl.settings.env import EnvConfig
from jaxrl.settings.errors import UserError, make_missing_extra_error, make_unknown_name_error

try:
    import ale_py
    from ale_py.vector_env import AtariVectorEnv
except ImportError:
    raise make_missing_extra_error("atari", "env=atari/<game>") from None

_TWO_PLAYER_GAMES = ("combat", "joust", "maze_craze", "warlords")  # Loading one exits the process.


def make_env(game: str, config: EnvConfig) -> HostEnv:
    if game not in (games := ale_py.roms.get_all_rom_ids()):
        raise make_unknown_name_error("Atari game", game, games)
    if game in _TWO_PLAYER_GAMES:
        raise UserError(f"{game} needs two players, which ale-py does not emulate.")
    actions = Discrete(len(AtariBatch(game, 1).actions))
    max_steps = config.max_steps or DEFAULT_MAX_STEPS
    spec = Spec((4, 84, 84), actions, max_steps, pixels=True, stacks_frames=True)
    return apply_host_engine(HostEnv(spec, functools.partial(AtariBatch, game)), config)


class AtariBatch:
    """An episode is a full game with its raw score. Training gets sign-clipped rewards, and treats
    a lost life as terminal."""

    step_seconds = 4 / 60

    def __init__(self, game: str, num_envs: int, render: bool = False) -> None:
        ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
        make_emulators = functools.partial(
            AtariVectorEnv,
            game,
            num_envs,
            reward_clipping=False,
            max_num_frames_per_episode=2**31 - 2,
        )
        self._emulators = make_emulators()
        # ale-py exposes only the observation, so a second set of emulators replays the same actions
        # in colour.
        screen_options: Any = {
            "img_height": 210,
            "img_width": 160,
            "grayscale": False,
            "stack_num": 1,
        }
        self._render_emulators = make_emulators(**screen_options) if render else None
        self._screens: Any = None
        self.actions = self._emulators.ale.get_action_set()
        self._lives = np.zeros(num_envs, np.int32)
        self._life_lost: Any = np.zeros(num_envs, bool)

    def reset(self, reset_mask: np.ndarray, seeds: np.ndarray | None) -> np.ndarray:
        results: Any = self._emulators.reset(seed=seeds, options={"reset_mask": reset_mask})
        obs, info = results
        if self._render_emulators:
            self._screens = self._render_emulators.reset(
                seed=seeds, options={"reset_mask": reset_mask}
            )[0]
        self._lives, self._life_lost = info["lives"], self._life_lost & ~reset_mask
        return obs

    def step(self, actions: np.ndarray) -> TimeStep:
        # ale-py presses FIRE after a reset. Games such as Breakout wait for it after each life.
        is_forced = self._life_lost & (ale_py.Action.FIRE in self.actions)
        if is_forced.any():
            actions = np.where(is_forced, self.actions.index(ale_py.Action.FIRE), actions)
        results: Any = self._emulators.step(actions)
        if self._render_emulators:
            self._screens = self._render_emulators.step(actions)[0]
        obs, score, game_over, truncated, info = results
        self._lives, self._life_lost = info["lives"], info["lives"] < self._lives
        reward = score.astype(np.float32)
        return TimeStep(
            obs,
            reward,
            game_over,
            truncated,
            training_reward=np.sign(reward),
            life_lost=self._life_lost,
            is_forced=is_forced,
            forced_action=actions,
        )

    def render_frame(self) -> np.ndarray:
        return self._screens[0, 0].copy()

    def close(self) -> None:
        self._emulators.close()
        if self._render_emulators:
            self._render_emulators.close()
