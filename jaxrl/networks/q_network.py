"""The network of DQN and PQN: an actor whose head has a Q-value for each discrete action."""

from dataclasses import dataclass
from typing import Any, Self

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxrl.envs.spaces import Discrete, Spec
from jaxrl.networks import torso
from jaxrl.networks.comm import Channel
from jaxrl.networks.custom_torso import CustomTorso
from jaxrl.networks.layers import dense
from jaxrl.networks.modules import Actor, Params
from jaxrl.networks.torso import Carry
from jaxrl.ops.epsilon_greedy import EpsilonGreedy
from jaxrl.settings.errors import UserError
from jaxrl.settings.q_learning import QLearningConfig, QNetworkConfig

_HEAD_GAIN = 0.01


class QActor(Actor):
    """Outputs an `EpsilonGreedy`. The dueling head follows Wang et al. 2016 (arXiv:1511.06581)."""

    config: Any = QNetworkConfig()

    @nn.nowrap
    def _build_head(self, x: jax.Array, allowed: jax.Array | None, axis: int | None) -> Any:
        space = self.spec.action_space
        assert isinstance(space, Discrete)
        values = self._apply_stream("head", space.choices, x, axis)
        if self.config.dueling:
            # The mean includes illegal actions, so that a Q-value does not depend on the mask.
            offset = self._apply_stream("value_head", 1, x, axis) - values.mean(-1, keepdims=True)
            values += offset
        if space.allowed is not None:
            limits = jnp.broadcast_to(space.allowed, values.shape)
            allowed = (
                limits if allowed is None else limits & jnp.broadcast_to(allowed, limits.shape)
            )
        allowed = None if allowed is None else jnp.broadcast_to(allowed, values.shape)
        return EpsilonGreedy(values, allowed, self.config.eval_epsilon)

    @nn.nowrap
    def _apply_stream(self, name: str, size: int, x: jax.Array, axis: int | None) -> jax.Array:
        if hidden_size := self.config.stream_size:
            x = torso.apply_hidden_layer(self.config, hidden_size, f"{name}_hidden", x, axis)
        return dense(size, _HEAD_GAIN, name, axis)(x)


@dataclass(frozen=True)
class QNetworks:
    """`Learner.networks` of a Q-learner. As for an actor-critic, the parameters are under "actor",
    and a carry is a pair whose first entry is the actor's."""

    spec: Spec
    actor: QActor

    @classmethod
    def create(
        cls,
        spec: Spec,
        config: QLearningConfig,
        channel: Channel | None,
        actor_torso: CustomTorso | None = None,
        critic_torso: CustomTorso | None = None,
    ) -> Self:
        check_action_space(spec, config.name)
        if critic_torso:
            raise UserError(
                f"algo={config.name} has no critic, so critic_torso does not apply. "
                "actor_torso replaces the Q-network's layers."
            )
        actor_spec = spec.get_actor_spec(config.network.critic_only)
        return cls(spec, QActor(actor_spec, config.network, channel, actor_torso))

    def init(self, key: jax.Array) -> Params:
        carry = self.actor.initial_carry(self.spec.team_shape)
        return {"actor": self.actor.init(key, carry, self.spec.make_zero_obs())}

    def initial_carry(self, leading_shape: tuple[int, ...]) -> tuple[Carry, Carry]:
        return self.actor.initial_carry(leading_shape), ()


def check_action_space(spec: Spec, algorithm_name: str) -> None:
    if not isinstance(spec.action_space, Discrete):
        raise UserError(
            f"algo={algorithm_name} requires a Discrete action space; this task has a "
            f"{type(spec.action_space).__name__}. Use algo=ppo or algo=td3."
        )
