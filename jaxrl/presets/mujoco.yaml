# Gymnasium's MuJoCo tasks, by task, hardware and algorithm. docs/settings.md has the format.

hopper:
  cpu:
    off_policy:
      total_steps: 1_000_000
      num_envs: 32
      algo:
        rollout_steps: 8
        gradient_steps: 16
        batch_size: 256
        buffer_steps: 300_000
        lr: 1.5e-3
        lr_schedule: linear
        gamma: 0.992
        action_penalty: 1e-2
        tau: 0.03
        reward_scale: 0.1
        network:
          noise: 0.2
        critic:
          hidden_sizes: [128, 128]
    sac:
      total_steps: 1_400_000
      num_envs: 32
      algo:
        rollout_steps: 8
        gradient_steps: 16
        buffer_steps: 300_000
        target_entropy: 0
    ppo:
      total_steps: 3_000_000
      algo:
        rollout_steps: 64
        minibatches: 8
        lr: 1.3e-3
        gamma: 0.994
        gae_lambda: 0.96
        clip: 0.25
        entropy_weight: 1e-3
        network:
          initial_std: 0.8
    dppo:
      algo:
        gamma: 0.994
        gae_lambda: 0.96
    a2c:
      total_steps: 5_000_000
      algo:
        gamma: 0.994
        gae_lambda: 0.95
        entropy_weight: 1e-4
        rollout_steps: 16
        lr: 4e-3
    a3c:
      total_steps: 5_000_000
      algo:
        gamma: 0.994
        gae_lambda: 0.95
        entropy_weight: 1e-4
        rollout_steps: 32
        lr: 7e-4
    acktr:
      total_steps: 5_000_000
      algo:
        gamma: 0.994
        gae_lambda: 0.95
        entropy_weight: 1e-4
        lr: 1
        max_kl: 0.01
        damping: 0.02
  accelerator:
    ppo:
      # More environments add far less time than more steps in a row do, so rollouts are short and
      # updates large.
      total_steps: 120_000_000
      num_envs: 12288
      algo:
        rollout_steps: 16
        minibatches: 8
        lr: 3e-3
        gamma: 0.995
        gae_lambda: 0.97
        clip: 0.3
        entropy_weight: 0.02
        network:
          activation: relu
          initial_std: 0.7

halfcheetah:
  cpu:
    td3:
      total_steps: 1_200_000
      num_envs: 32
      algo:
        rollout_steps: 8
        gradient_steps: 16
        buffer_steps: 300_000
        lr: 1.5e-3
        lr_schedule: linear
        gamma: 0.98
        tau: 0.03
        reward_scale: 0.1
        action_penalty: 3e-3
        network:
          noise: 0.2
        critic:
          hidden_sizes: [128, 128]
    sac:
      extends: [hopper, sac]
      total_steps: 1_800_000
      algo:
        batch_size: 256
        lr: 1.5e-3
        gamma: 0.98
        target_entropy: -0.5
    ppo:
      total_steps: 8_000_000
      num_envs: 192
      algo:
        minibatches: 8
        lr: 1.5e-3
        gamma: 0.98
        gae_lambda: 0.9
        entropy_weight: 2e-3
        network:
          activation: relu
          initial_std: 0.3

walker2d:
  cpu:
    td3:
      extends: [halfcheetah, td3]
      algo:
        gamma: 0.99
    sac:
      extends: [hopper, sac]
      total_steps: 2_000_000
      algo:
        target_entropy: -0.5
    ppo:
      total_steps: 5_000_000
      algo:
        rollout_steps: 64
        minibatches: 8
        lr: 1.3e-3
        clip: 0.25
        entropy_weight: 1e-3
        network:
          initial_std: 0.7
    dppo:
      total_steps: 2_000_000
      algo:
        rollout_steps: 32
        lr: 3e-3
        critic_lr: 3e-3
        network:
          hidden_sizes: [64, 64]

ant:
  cpu:
    td3:
      extends: [walker2d, td3]
      algo:
        lr: 1e-3
        critic:
          layer_norm: true
    sac:
      extends: [walker2d, sac]
    ppo:
      total_steps: 5_000_000
      num_envs: 192
      algo:
        minibatches: 8
        lr: 6e-4
        gae_lambda: 0.8
        network:
          initial_std: 0.25

humanoid:
  cpu:
    td3:
      extends: [ant, td3]
      algo:
        batch_size: 128
        n_steps: 5
    sac:
      extends: [walker2d, sac]
      total_steps: 2_400_000
      algo:
        gradient_steps: 12
        n_steps: 5
        lr: 1e-3
        network:
          hidden_sizes: [128, 64]
        critic:
          layer_norm: true
    ppo:
      total_steps: 4_000_000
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

swimmer:
  cpu:
    ppo:
      total_steps: 3_000_000
      num_envs: 48
      algo:
        rollout_steps: 800
        minibatches: 32
        lr: 3e-3
        gamma: 0.999
        gae_lambda: 0.995
        entropy_weight: 1e-2
        network:
          initial_std: 1

reacher:
  cpu:
    ppo:
      total_steps: 2_000_000
      algo:
        lr: 2e-3
        gamma: 0.9
        network:
          initial_std: 0.3

inverted_pendulum:
  cpu:
    ppo:
      total_steps: 300_000

inverted_double_pendulum:
  cpu:
    ppo:
      total_steps: 2_000_000
      num_envs: 384
      algo:
        rollout_steps: 16
        lr: 2e-3
        gamma: 0.98
        network:
          initial_std: 0.3
      eval:
        episodes: 96  # Policies differ only in how rarely a hard start topples them.
