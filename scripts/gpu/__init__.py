"""The parts of scripts/benchmark_gpu.py. Each measurement runs in a worker process."""
