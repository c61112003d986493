"""Normalisation layers. They equal Flax's, but their gradients are faster on a CPU."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxrl.ops.products import broadcast_multiply

_EPSILON = 1e-6
_MOMENTUM = 0.99


class RMSNorm(nn.Module):
    """Zhang and Sennrich (2019, arXiv:1910.07467), over the last axis."""

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        return _normalize_rms(
            x, self.param("scale", nn.initializers.ones, x.shape[-1:], jnp.float32)
        )


class LayerNorm(nn.Module):
    """Ba, Kiros and Hinton (2016, arXiv:1607.06450), over the last axis."""

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        scale, bias = _create_affine_params(self, x)
        y = _normalize_rms(x - x.mean(-1, keepdims=True), scale)
        return y + jnp.broadcast_to(bias, y.shape)


class BatchNorm(nn.Module):
    """Ioffe and Szegedy (2015, arXiv:1502.03167), for inputs [batch, features].

    It uses and records the batch's statistics if the collection "batch_stats" is mutable, and
    otherwise uses the running ones.
    """

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        scale, bias = _create_affine_params(self, x)
        running_mean = self.variable("batch_stats", "mean", jnp.zeros_like, bias)
        running_variance = self.variable("batch_stats", "variance", jnp.ones_like, bias)
        mean, variance = running_mean.value, running_variance.value
        if self.is_mutable_collection("batch_stats") and not self.is_initializing():
            mean = x.mean(0)
            # The mean's gradient through the variance is zero.
            variance = jnp.square(x - jax.lax.stop_gradient(mean)[None]).mean(0)
            for running, value in ((running_mean, mean), (running_variance, variance)):
                running.value = _MOMENTUM * running.value + (1 - _MOMENTUM) * value
        gain = scale * jax.lax.rsqrt(variance + _EPSILON)
        return broadcast_multiply(x - mean[None], gain[None]) + bias[None]


def _create_affine_params(module: nn.Module, x: jax.Array) -> tuple[jax.Array, jax.Array]:
    scale = module.param("scale", nn.initializers.ones, x.shape[-1:], jnp.float32)
    return scale, module.param("bias", nn.initializers.zeros, x.shape[-1:], jnp.float32)


def _normalize_rms(x: jax.Array, scale: jax.Array) -> jax.Array:
    inverse_rms = jax.lax.rsqrt(jnp.square(x).mean(-1, keepdims=True) + _EPSILON)
    scale = jnp.expand_dims(scale, range(x.ndim - 1))
    return broadcast_multiply(broadcast_multiply(x, inverse_rms), scale)
