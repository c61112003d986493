# Brax's tasks, by task, hardware and algorithm. docs/settings.md has the format.

brax/ant:
  cpu:
    ppo:
      total_steps: 6_000_000
      num_envs: 288
      algo:
        rollout_steps: 16
        minibatches: 8
        lr: 1.3e-3
        gamma: 0.97
        clip: 0.25
        entropy_weight: 3e-3
        network:
          initial_std: 0.5
  accelerator:
    ppo:
      total_steps: 30_000_000
      num_envs: 3072
      algo:
        rollout_steps: 16
        minibatches: 8
        lr: 3e-3
        gamma: 0.97
        gae_lambda: 0.9
        clip: 0.3
        entropy_weight: 1e-3
        network:
          initial_std: 0.5

brax/halfcheetah:
  cpu:
    ppo:
      total_steps: 5_000_000
      num_envs: 288
      algo:
        rollout_steps: 16
        minibatches: 8
        lr: 1.3e-3
        gamma: 0.97
        clip: 0.25
        entropy_weight: 5e-3
        network:
          initial_std: 0.8

brax/hopper:
  cpu:
    ppo:
      total_steps: 4_000_000
      algo:
        rollout_steps: 64
        minibatches: 8
        lr: 1.5e-3
        clip: 0.25
        entropy_weight: 1.5e-2
        network:
          initial_std: 0.8
  accelerator:
    ppo:
      total_steps: 50_000_000
      num_envs: 1536
      algo:
        rollout_steps: 64
        minibatches: 8
        lr: 2.5e-3
        gamma: 0.992
        clip: 0.25
        entropy_weight: 3e-3

brax/humanoid:
  cpu:
    ppo:
      total_steps: 3_000_000
      num_envs: 192
      algo:
        rollout_steps: 40
        minibatches: 8
        lr: 7e-4
        gamma: 0.98
        gae_lambda: 0.9
        clip: 0.3
        network:
          hidden_sizes: [128, 128]

brax/humanoidstandup:
  cpu:
    ppo:
      total_steps: 3_000_000
      num_envs: 192
      algo:
        rollout_steps: 40
        minibatches: 8
        lr: 7e-4
        gamma: 0.98
        gae_lambda: 0.9
        clip: 0.3
        network:
          hidden_sizes: [128, 128]

brax/inverted_double_pendulum:
  cpu:
    ppo:
      total_steps: 3_000_000
      algo:
        lr: 2e-3
        gamma: 0.98
        network:
          initial_std: 0.3

brax/inverted_pendulum:
  cpu:
    ppo:
      total_steps: 500_000

brax/reacher:
  cpu:
    ppo:
      total_steps: 2_000_000
      algo:
        lr: 2e-3
        gamma: 0.95
        network:
          initial_std: 0.3

brax/walker2d:
  cpu:
    ppo:
      total_steps: 5_000_000
      algo:
        rollout_steps: 64
        minibatches: 8
        lr: 1.3e-3
        gamma: 0.996
        gae_lambda: 0.97
        clip: 0.25
        entropy_weight: 1e-3
        network:
          activation: relu
          initial_std: 0.7
