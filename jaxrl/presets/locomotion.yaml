# Velocity tracking for legged robots of your own. docs/settings.md has the format.

all:
  locomotion:
    ppo: &locomotion
      total_steps: 5_000_000
      num_envs: 288
      algo:
        rollout_steps: 24
        minibatches: 4
        epochs: 3
        lr: 2e-3
        gamma: 0.97
        gae_lambda: 0.9
        entropy_weight: 3e-3
        stagger_episodes: true
        network:
          hidden_sizes: [128, 64]
          activation: relu
          initial_std: 0.5

examples.quadruped:joystick:
  cpu:
    ppo: *locomotion
