# MuJoCo Playground, by task, hardware and algorithm. docs/settings.md has the format.

playground:
  cpu:
    all:
      env:
        privileged_obs: true
    ppo:
      # For the control suite, whose episodes all last 1,000 steps.
      total_steps: 5_000_000
      num_envs: 192
      algo:
        rollout_steps: 32
        minibatches: 8
        entropy_weight: 3e-3
        stagger_episodes: true
  accelerator:
    flashsac:
      env:
        privileged_obs: true
      algo:
        gamma: 0.97

playground/Go1JoystickFlatTerrain:
  cpu:
    ppo:
      total_steps: 22_000_000
      num_envs: 288
      env: &go1_reward
        privileged_obs: true
        # On the task's own reward, a short run learns to stand still, or to take tiny steps.
        alive_bonus: 2
        reward_weights:
          tracking_lin_vel: 4
          tracking_ang_vel: 2
          pose: 2
          feet_air_time: 60
          termination: 150
        reward_weight_decay: 0.55
      algo:
        rollout_steps: 32
        minibatches: 8
        epochs: 2
        lr: 1.3e-3
        gamma: 0.97
        gae_lambda: 0.93
        entropy_weight: 7e-3
        network:
          hidden_sizes: [128, 64]
          activation: swish
          initial_std: 0.5
      eval:
        episodes: 64
  accelerator:
    ppo:
      total_steps: 50_000_000
      num_envs: 4224
      env: *go1_reward
      algo:
        rollout_steps: 20
        minibatches: 8
        lr: 2e-3
        gamma: 0.97
        entropy_weight: 8e-3
        stagger_episodes: true
        network:
          hidden_sizes: [128, 128, 64]
          activation: swish
      eval:
        episodes: 128

playground/G1JoystickFlatTerrain:
  cpu:
    ppo:
      total_steps: 17_000_000
      num_envs: 192
      env:
        # This outweighs the early costs per step, which a fall would end.
        alive_bonus: 4
        reward_weights:
          tracking_lin_vel: 3
          tracking_ang_vel: 2
        reward_weight_decay: 0.8
      algo:
        rollout_steps: 24
        minibatches: 4
        # Physics takes most of the time, so each rollout is used more than Go1's.
        epochs: 5
        lr: 7e-4
        gamma: 0.97
        gae_lambda: 0.93
        entropy_weight: 4e-3
        network:
          hidden_sizes: [128, 128]
          activation: swish
          initial_std: 0.3
      eval:
        episodes: 64
