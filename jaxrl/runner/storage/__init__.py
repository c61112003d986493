"""A run's files: its directory, its checkpoints and the output files of commands."""
