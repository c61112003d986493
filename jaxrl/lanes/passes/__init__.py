"""Transformations of the scalar IR."""
