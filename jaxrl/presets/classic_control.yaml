# Classic control, by task, hardware and algorithm. docs/settings.md has the format.

cartpole:
  cpu:
    ppo:
      total_steps: 500_000
      algo:
        minibatches: 2
        # With a lower rate or a wider clip, some seeds learn to balance and then lose it.
        lr: 6e-3
        clip: 0.15
    dppo:
      total_steps: 500_000
      algo:
        rollout_steps: 32
    a2c:
      num_envs: 48
      algo:
        rollout_steps: 16
        lr: 2.5e-3
        gamma: 0.98
        entropy_weight: 8e-3
    a3c:
      num_envs: 48
      algo:
        rollout_steps: 16
        lr: 8e-4
        gamma: 0.98
        entropy_weight: 0.01
        min_entropy_weight: 1e-3
    acktr:
      total_steps: 500_000
      algo:
        entropy_weight: 0.01
    dqn:
      total_steps: 200_000
      num_envs: 48
      algo:
        gradient_steps: 16
        batch_size: 96
        buffer_steps: 100_000
        warmup_steps: 2000
        lr: 2e-3
        reward_scale: 0.1
    pqn:
      total_steps: 500_000
      algo:
        minibatches: 8
        lr: 2e-3
        reward_scale: 0.1
  accelerator:
    ppo:
      total_steps: 5_000_000
      num_envs: 1536
      algo:
        minibatches: 2
        # With a lower rate or a wider clip, some seeds learn to balance and then lose it.
        lr: 6e-3
        clip: 0.15
  reference:
    pqn:
      total_steps: 500_000
      num_envs: 32
      algo:
        rollout_steps: 64
        epochs: 4
        minibatches: 16
        lr: 1e-4
        q_lambda: 0.95
        reward_scale: 0.1
        final_epsilon: 0.2
        exploration_fraction: 0.2
        network:
          hidden_sizes: [256, 256]

pendulum:
  cpu:
    off_policy:
      total_steps: 50_000
      num_envs: 32
      algo:
        rollout_steps: 4
        gradient_steps: 16
        batch_size: 128
        buffer_steps: 100_000
        warmup_steps: 2000
        lr: 8e-3
        lr_schedule: linear
        gamma: 0.98
        tau: 0.1
        reward_scale: 0.1
        action_penalty: 1e-2
        network:
          noise: 0.2
    ppo:
      total_steps: 1_000_000
      algo:
        rollout_steps: 64
        minibatches: 8
        lr: 1.5e-3
        gamma: 0.98
        gae_lambda: 0.93
        entropy_weight: 2e-3
        network:
          initial_std: 0.9
  accelerator:
    ppo:
      total_steps: 10_000_000
      num_envs: 768
      algo:
        rollout_steps: 64
        minibatches: 8
        lr: 1.5e-3
        gamma: 0.98
        gae_lambda: 0.93
        entropy_weight: 2e-3
        network:
          initial_std: 0.9

gymnax/MountainCarContinuous-v0:
  cpu:
    ppo:
      total_steps: 1_500_000
      algo:
        rollout_steps: 128
        lr: 3e-3
        gamma: 0.999
        gae_lambda: 0.99
        network:
          initial_std: 3  # Most actions are then at a bound, which often reaches the goal.
