# Gymnasium's environments on the host, by task, hardware and algorithm. docs/settings.md has the format.

gym:
  cpu:
    all:
      num_envs: 16
      eval:
        episodes: 16
    ppo:
      total_steps: 1_000_000
      algo:
        rollout_steps: 128
        minibatches: 8
    dqn:
      # Fewer environments than the default, with a similar number of gradient steps for each step.
      total_steps: 500_000
      algo:
        gradient_steps: 6
    pqn:
      algo:
        rollout_steps: 64
        minibatches: 8
