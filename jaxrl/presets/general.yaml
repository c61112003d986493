# Every task, by task, hardware and algorithm. docs/settings.md has the format.

all:
  cpu:
    dppo:
      # Smaller and quicker to learn than the paper's settings, which are dppo's defaults.
      total_steps: 3_000_000
      algo:
        rollout_steps: 64
        lr: 1e-3
        critic_lr: 1e-3
        lr_schedule: linear
        gae_lambda: 0.95
        network:
          hidden_sizes: [128, 96]
  accelerator:
    flashsac:
      # The published settings for simulators on a GPU.
      extends: [all, flashsac, reference]
      total_steps: 50_000_000
      num_envs: 1024
      algo:
        gradient_steps: 2
        batch_size: 2048
        buffer_steps: 10_000_000
        warmup_steps: 100_000
        normalize_obs: true  # Unlike in the paper: it keeps outliers out of the batch statistics.
      checkpoint:
        replay: false  # It has 29 GB on Humanoid.
