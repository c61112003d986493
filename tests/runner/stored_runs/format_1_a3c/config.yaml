seed: 0
total_steps: 1024
num_envs: 8
devices: auto
preset: auto
init_from: null
algo:
  name: a3c
  rollout_steps: 16
  lr: 0.0003
  lr_schedule: linear
  gamma: 0.99
  gae_lambda: 1.0
  value_weight: 0.5
  entropy_weight: 0.001
  min_entropy_weight: 0.0001
  normalize_obs: true
  normalize_returns: true
  network:
    hidden_sizes:
    - 4
    activation: tanh
    torso: auto
    conv_layers: null
    memory: none
    memory_size: 64
    shared: false
    distribution: gaussian
    initial_std: 0.6
  rmsprop_decay: 0.99
  rmsprop_eps: 1.0e-05
  max_grad_norm: 0.5
  num_workers: 2
env:
  name: pendulum
  max_steps: null
  engine: auto
  backend: null
comm:
  name: none
eval:
  every: 512
  episodes: 2
  actions: greedy
checkpoint:
  every: null
  keep: 2
log:
  every: 512
  tensorboard: false
  wandb: false
  wandb_project: jaxrl
