"""IC3Net (Singh, Jain and Sukhbaatar 2019, arXiv:1812.09755)."""

import math

import flax.linen as nn
import jax

from jaxrl.networks.comm.chance import Chance
from jaxrl.networks.comm.channel import Channel, Heard, average_neighbors
from jaxrl.networks.torso import Carry
from jaxrl.settings.comm import IC3NetConfig


class IC3Net(Channel):
    """CommNet with a binary gate on each sender: agent i receives mean_{j ≠ i} g_j v_j."""

    config: IC3NetConfig = IC3NetConfig()

    @nn.compact
    def __call__(self, carry: Carry, thought: jax.Array, hears: jax.Array, chance: Chance) -> Heard:
        open_probability_ratio = self.config.first_openness / (1 - self.config.first_openness)
        logit = self.linear("gate", thought, 1, gain=0.01)[..., 0] + math.log(
            open_probability_ratio
        )
        gate = chance.decide("gate", logit)
        values = gate[..., None] * self.linear("value", thought)
        records = {"gate": gate > 0, "gate_probability": nn.sigmoid(logit)}
        return Heard(average_neighbors(values, hears), records=records)
