"""Compiles programs in threads, and caches them on disk."""
