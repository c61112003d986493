"""Builds validated settings from overrides, files and presets. It does not import JAX."""
