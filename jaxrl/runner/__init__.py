"""All the input and output: settings, devices, the outer loop, checkpoints, evaluation and logs."""
