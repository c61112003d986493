"""CommNet (Sukhbaatar, Szlam and Fergus 2016, arXiv:1605.07736)."""

import flax.linen as nn
import jax

from jaxrl.networks.comm.chance import Chance
from jaxrl.networks.comm.channel import Channel, Heard, average_neighbors
from jaxrl.networks.torso import Carry
from jaxrl.settings.comm import CommNetConfig


class CommNet(Channel):
    """Agent i receives mean_{j ≠ i} v_j, where v_j is linear in agent j's embedding."""

    config: CommNetConfig = CommNetConfig()

    @nn.compact
    def __call__(self, carry: Carry, thought: jax.Array, hears: jax.Array, chance: Chance) -> Heard:
        return Heard(average_neighbors(self.linear("value", thought), hears))
