"""A run, in call order: fitting, launch, loop, trainer, chunks, train_step."""
