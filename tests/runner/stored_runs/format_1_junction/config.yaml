seed: 0
num_seeds: 1
grid: []
total_steps: 1024
num_envs: 4
devices: 1
preset: none
init_from: null
actor_torso: null
critic_torso: null
optimizer: null
loss: null
algo:
  name: a2c
  rollout_steps: 8
  lr: 0.001
  lr_schedule: linear
  gamma: 0.99
  normalize_obs: true
  gae_lambda: 1.0
  value_weight: 0.5
  entropy_weight: 0.001
  min_entropy_weight: null
  normalize_returns: true
  returns: individual
  backprop_steps: null
  network:
    hidden_sizes:
    - 4
    activation: tanh
    memory: none
    memory_size: 64
    separate_weights: false
    torso: auto
    conv_layers: null
    critic_only: []
    shared: false
    central_critic: false
    distribution: gaussian
    initial_std: 0.6
  rmsprop_decay: 0.99
  rmsprop_eps: 1.0e-05
  max_grad_norm: 0.5
env:
  name: traffic_junction
  max_steps: 18
  engine: auto
  backend: null
  mass_scale: null
  friction_scale: null
  motor_scale: null
  num_agents: null
  num_opponents: null
  opponents: null
  speech: null
  level: null
  vision: null
  add_rate: null
  curriculum: false
comm:
  name: none
eval:
  every: 1024
  episodes: 2
  actions: greedy
checkpoint:
  every: null
  keep: 1
  replay: true
log:
  every: 512
  tensorboard: false
  wandb: false
  wandb_project: jaxrl
