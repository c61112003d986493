"""Q-networks, one for each agent (Lowe et al. 2017, arXiv:1706.02275)."""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.envs.spaces import Discrete, Observation, Spec
from jaxrl.networks import layers, torso
from jaxrl.networks.custom_torso import CustomTorso
from jaxrl.networks.torso import Carry
from jaxrl.ops import trees
from jaxrl.settings.network import CriticConfig


class MultiAgentQNetwork(nn.Module):
    """Q_i(o, a_i, a_-i) of each agent i, with a_i from `ego_action` and a_-i from `action`."""

    spec: Spec
    configs: tuple[CriticConfig, ...]  # For each of the spec's groups.
    body: CustomTorso | None = None

    @nn.compact
    def __call__(
        self,
        carry: Carry,
        obs: Observation,
        action: jax.Array,
        ego_action: jax.Array,
        alive: jax.Array | None = None,
    ) -> tuple[Carry, jax.Array]:
        """Both actions are vectors [..., *team, size]. Returns the carry and Q [..., *team]."""
        leading_shape = action.shape[:-1]
        flat_obs = [x.reshape(*leading_shape, -1).astype(jnp.float32) for x in jax.tree.leaves(obs)]
        joint_inputs = jnp.concatenate([*flat_obs, action], -1)
        is_linear = self.configs[0].linear_in_choices and isinstance(
            self.spec.action_space, Discrete
        )
        # The agent's own action is an input, or for discrete actions it may instead weight the
        # head's per-action outputs.
        input_action, head_action = ([], [ego_action]) if is_linear else ([ego_action], [])
        local_inputs = (
            jnp.concatenate([*flat_obs, *input_action], -1),
            jnp.concatenate([jnp.ones_like(ego_action[..., :1]), *head_action], -1),
        )
        if not self.spec.team_shape:
            return QNetwork(self.configs[0], self.body, name="agent")(carry, *local_inputs)
        if alive is not None:
            joint_inputs = trees.zero_where(~alive, joint_inputs)

        axis, results = len(leading_shape) - 1, []
        for (name, agents), config in zip(self.spec.groups.items(), self.configs, strict=True):
            agent_slice = slice(agents.start, agents.stop)
            order = _get_other_agent_indices(agents, leading_shape[-1])
            inputs = [
                jax.tree.map(lambda x, index=agent_slice: x[(slice(None),) * axis + (index,)], x)
                for x in (carry, *local_inputs)
            ]
            if config.view != "own" and order.size:
                inputs += [
                    joint_inputs[..., order, :],
                    None if alive is None else alive[..., order],
                ]
            q_networks = layers.vmap_over_agents(
                QNetwork, axis if config.separate_weights else None
            )
            results.append(q_networks(config, self.body, name=name)(*inputs))
        carry, values = jax.tree.map(lambda *parts: jnp.concatenate(parts, axis), *results)
        return carry if alive is None else trees.zero_where(~alive, carry), values


class QNetwork(nn.Module):
    """One agent's Q-network."""

    config: CriticConfig
    body: CustomTorso | None = None  # Replaces the hidden layers. Any attention follows it.

    @nn.compact
    def __call__(
        self,
        carry: Carry,
        local_inputs: jax.Array,
        output_weights: jax.Array,
        others: jax.Array | None = None,
        is_alive: jax.Array | None = None,
    ) -> tuple[Carry, jax.Array]:
        """`local_inputs` is [..., features], `output_weights` [..., outputs], `others` [...,
        others, features] and `is_alive` [..., others]."""
        config = self.config
        if others is not None and config.view != "attention":
            # Divided by their number, so that a large team does not dominate the agent's own
            # inputs.
            flat_others = jax.lax.collapse(others, others.ndim - 2) / others.shape[-2]
            local_inputs = jnp.concatenate([local_inputs, flat_others], -1)
        remaining_sizes = () if self.body else config.hidden_sizes[1:]
        if self.body:
            carry, x = self.body(carry, local_inputs, local_inputs.shape[:-1])
        else:
            x = torso.apply_hidden_layer(config, config.hidden_sizes[0], "input", local_inputs)
        if others is not None and config.view == "attention":
            x = jnp.concatenate([x, self._attend(x, others, is_alive)], -1)
        carry, x = torso.apply_layers(config, remaining_sizes, carry, x)
        outputs = layers.dense(output_weights.shape[-1], 0.1, "head")(x)
        return carry, (output_weights * outputs).sum(-1)

    @nn.nowrap
    def _attend(
        self, local_inputs: jax.Array, others: jax.Array, is_alive: jax.Array | None
    ) -> jax.Array:
        """The critic of MAAC (Iqbal and Sha 2019, arXiv:1810.02912), with one head."""
        config, size, axis = self.config, self.config.attention_size, others.ndim - 2
        embeddings = torso.apply_hidden_layer(
            config, config.hidden_sizes[0], "others", others, axis
        )
        keys, values = jnp.split(
            layers.dense(2 * size, 1, "keys_and_values", axis)(embeddings), 2, -1
        )
        query = layers.dense(size, 1, "query")(local_inputs)[..., None, :]
        weights = nn.softmax((query * keys).sum(-1) / math.sqrt(size), where=is_alive)
        return (weights[..., None] * values).sum(-2)


def _get_other_agent_indices(agents: range, agent_count: int) -> np.ndarray:
    """Returns [agents, agent_count - 1]: the allies, cyclically from the next one, then the rest.

    A side's critics thus have the same input layout, and can share their weights.
    """
    opponents = [other for other in range(agent_count) if other not in agents]
    rows = [[*agents[n + 1 :], *agents[:n], *opponents] for n in range(len(agents))]
    return np.array(rows, np.int32)
