"""Adapts the multi-agent particle environments (MPE; Lowe et al. 2017, arXiv:1706.02275) of JaxMARL
(Rutherford et al. 2024, arXiv:2311.10090)."""

import importlib.util
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.envs import imports
from jaxrl.envs.batching import apply_engine
from jaxrl.envs.protocol import Env, TimeStep
from jaxrl.envs.spaces import Discrete, Spec
from jaxrl.envs.wrappers import wrap
from jaxrl.ops import trees
from jaxrl.settings.env import EnvConfig
from jaxrl.settings.errors import make_missing_extra_error, make_unknown_name_error

SCENARIOS = (
    "simple",
    "simple_adversary",
    "simple_crypto",
    "simple_push",
    "simple_reference",
    "simple_speaker_listener",
    "simple_spread",
    "simple_tag",
    "simple_world_comm",
)
_SUCCESS_DISTANCE = 0.15  # The listener succeeds if it ends this near to its goal.


class MPEEnv:
    """Zero-pads observations to the longest, and masks the actions that an agent lacks."""

    def __init__(self, scenario: str, num_agents: int | None = None, speech: bool = True) -> None:
        if scenario not in SCENARIOS:
            raise make_unknown_name_error("particle scenario", scenario, SCENARIOS)
        if not importlib.util.find_spec("jaxmarl"):
            raise make_missing_extra_error("marl", f"env=mpe/{scenario}")
        # JaxMARL's packages import all its suites, which takes seconds and compiles arrays.
        module = imports.import_isolated(f"jaxmarl.environments.mpe.{scenario}")
        sizes = {"num_agents": num_agents, "num_landmarks": num_agents} if num_agents else {}
        self._env = env = getattr(module, f"{scenario.title().replace('_', '')}MPE")(
            action_type="Discrete", **sizes
        )
        self._scenario, self._speech = scenario, speech
        self.agents = env.agents  # Their names, in the order of the team's axis.
        self.radii = np.asarray(env.rad)  # Of the agents, and then of the landmarks.

        obs, self._state_template = jax.eval_shape(env.reset, jax.eval_shape(jax.random.key, 0))
        action_counts = tuple(int(env.action_space(agent).n) for agent in env.agents)
        good_agents = getattr(env, "good_agents", None)
        self.spec = Spec(
            obs_shape=(max(x.size for x in obs.values()),),
            action_space=Discrete(
                max(action_counts), action_counts if len(set(action_counts)) > 1 else ()
            ),
            max_steps=env.max_steps + 1,  # JaxMARL tests its limit before it counts the step.
            team_shape=(env.num_agents,),
            sides=tuple("good" if x in good_agents else "adversary" for x in env.agents)
            if good_agents
            else (),
        )

    def reset(self, key: jax.Array) -> tuple[Any, TimeStep]:
        obs, state = self._env.reset(key)
        # JaxMARL's secrets are 0 or 255; messages are 0 or 1.
        if self._scenario == "simple_crypto":
            secrets = "goal_colour", "private_key"
            state = state.replace(**{name: jnp.sign(getattr(state, name)) for name in secrets})
            obs = self._env.get_obs(state)
        first = TimeStep.first(self._stack_observations(obs), self.spec.team_shape)
        return trees.cast_like(state, self._state_template), first.replace(
            measures=self._compute_episode_metrics(state)
        )

    def step(self, key: jax.Array, state: Any, action: jax.Array) -> tuple[Any, TimeStep]:
        actions = dict(zip(self.agents, action, strict=True))
        obs, state, rewards, *_ = self._env.step_env(key, state, actions)
        if not self._speech:
            obs = self._env.get_obs(state.replace(c=jnp.zeros_like(state.c)))
        reward = jnp.array([rewards[agent].reshape(()) for agent in actions], jnp.float32)
        # Episodes end only at the time limit, which the wrappers apply.
        timestep = TimeStep(self._stack_observations(obs), reward, jnp.array(False))
        return trees.cast_like(state, self._state_template), timestep.replace(
            measures=self._compute_episode_metrics(state)
        )

    def _compute_episode_metrics(self, state: Any) -> dict[str, jax.Array]:
        if self._scenario != "simple_speaker_listener":
            return {}
        distance = jnp.linalg.norm(state.p_pos[1] - state.p_pos[2 + state.goal])
        return {
            "distance": distance,
            "success_rate": jnp.where(distance < _SUCCESS_DISTANCE, 1.0, 0.0),
        }

    def _stack_observations(self, obs: dict[str, jax.Array]) -> jax.Array:
        (size,) = self.spec.obs_fields[0].shape
        rows = [jnp.pad(obs[x].ravel(), (0, size - obs[x].size)) for x in self.agents]
        return jnp.stack(rows, dtype=jnp.float32)


def make_env(task: str, config: EnvConfig) -> Env:
    scenario = MPEEnv(task, config.num_agents, speech=config.speech is not False)
    return apply_engine(wrap(scenario, config.max_steps), config, prefers_kernel=True)
