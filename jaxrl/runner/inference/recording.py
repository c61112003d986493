"""Records an evaluation's observations, actions and messages, as docs/multi_agent.md describes."""

import functools
import io
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax.traverse_util import flatten_dict

from jaxrl.envs import Env
from jaxrl.networks import Policy
from jaxrl.ops import trees
from jaxrl.runner.inference import evaluation
from jaxrl.runner.inference.evaluation import EpisodeState
from jaxrl.runner.storage import outputs
from jaxrl.settings.errors import UserError


def record_episode(env: Env, greedy: bool, policy: Policy, key: jax.Array) -> dict[str, Any]:
    """Returns arrays [max_steps, *team, ...], which are zero where an agent did not act."""

    def step(episode: EpisodeState, _: None) -> tuple[EpisodeState, dict[str, Any]]:
        next_episode, action, channel_records = evaluation.step_episode(
            env, greedy, policy, episode
        )
        timestep = episode.timestep
        alive = trees.broadcast_mask(~timestep.done, timestep.reward)
        alive = alive if timestep.masks.alive is None else alive & timestep.masks.alive
        records = {"obs": timestep.obs, "action": action, "alive": alive}
        if conflicts := channel_records.keys() & {*records, "reward"}:
            raise UserError(f"The channel's record '{conflicts.pop()}' needs another name.")
        reward = trees.zero_where(timestep.done, next_episode.timestep.reward)
        records = trees.zero_where(~alive, records | channel_records) | {"reward": reward}
        return trees.select(timestep.done, episode, next_episode), records

    return jax.lax.scan(
        step, evaluation.reset_episode(env, policy, key), length=env.spec.max_steps
    )[1]


def save_recording(
    path: str, env: Env, greedy: bool, policy: Policy, seed: int, episodes: int
) -> None:
    keys = evaluation.get_final_episode_keys(seed, episodes)
    record = functools.partial(record_episode, env, greedy, policy)
    records = jax.lax.map(record, keys, batch_size=evaluation.MAX_EPISODE_BATCH)
    archive = io.BytesIO()  # The file is created only after the episodes have succeeded.
    np.savez_compressed(archive, **flatten_dict(records, sep="/"))
    outputs.write(Path(path), archive.getvalue())
