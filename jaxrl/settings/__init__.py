"""Typed settings and their validation. Nothing here imports JAX, so errors are reported at once."""
