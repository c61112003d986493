import flax.linen as nn
import jax.numpy as jnp

from jaxrl.networks.comm import Channel, Heard


class Loudest(Channel):
    @nn.compact
    def __call__(self, carry, thought, hears, chance):
        values = nn.relu(self.linear("value", thought))
        loudest = jnp.where(hears[..., None], values[..., None, :, :], 0).max(-2)
        return Heard(loudest, records={"loudness": loudest.sum(-1)})
