"""The measurements behind the benchmark scripts."""
