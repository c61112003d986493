"""TorchRL's MADDPG on VMAS's simple_spread. It has no score, since the simulator differs."""

import race
import torch
from tensordict.nn import TensorDictModule, TensorDictSequential
from torchrl.collectors import Collector
from torchrl.data import LazyTensorStorage, TensorDictReplayBuffer
from torchrl.envs import VmasEnv
from torchrl.modules import AdditiveGaussianModule, MultiAgentMLP
from torchrl.objectives import DDPGLoss, SoftUpdate

config = race.config
algo, obs, action = config["algo"], ("agents", "observation"), ("agents", "action")
env = VmasEnv("simple_spread", num_envs=config["num_envs"], continuous_actions=True, max_steps=26)
obs_size, action_size = env.observation_spec[obs].shape[-1], env.action_spec[action].shape[-1]


def make_network(settings: dict, inputs: int, outputs: int, central: bool) -> MultiAgentMLP:
    return MultiAgentMLP(
        inputs,
        outputs,
        env.n_agents,
        centralized=central,
        share_params=not settings["separate_weights"],
        num_cells=settings["hidden_sizes"],
        activation_class={"relu": torch.nn.ReLU, "swish": torch.nn.SiLU}[settings["activation"]],
    )


layers = torch.nn.Sequential(
    make_network(algo["network"], obs_size, action_size, False), torch.nn.Tanh()
)
actor = TensorDictModule(layers, [obs], [action])
q_networks = make_network(algo["critic"], obs_size + action_size, 1, True)
critic = TensorDictModule(q_networks, [obs, action], [("agents", "state_action_value")])
loss = DDPGLoss(actor, critic, delay_actor=True)
loss.set_keys(
    state_action_value=critic.out_keys[0],
    reward=env.reward_key,
    done=("agents", "done"),
    terminated=("agents", "terminated"),
)
loss.make_value_estimator(gamma=algo["gamma"])
targets = SoftUpdate(loss, tau=algo["tau"])
optimizer = torch.optim.Adam(loss.parameters(), algo["lr"], fused=True)
replay = TensorDictReplayBuffer(
    storage=LazyTensorStorage(algo["buffer_steps"]), batch_size=algo["batch_size"]
)
noise = AdditiveGaussianModule(env.full_action_spec_unbatched, action_key=action)
rollouts = Collector(
    env,
    TensorDictSequential(actor, noise),
    frames_per_batch=config["num_envs"] * algo["rollout_steps"],
    total_frames=-1,
)

for count, rollout in enumerate(rollouts, 1):
    for flag in ("done", "terminated"):
        shape = rollout["next", env.reward_key].shape
        rollout["next", "agents", flag] = rollout["next", flag][..., None].expand(shape)
    replay.extend(rollout.reshape(-1))
    for _ in range(algo["gradient_steps"]):
        losses = loss(replay.sample())
        (losses["loss_actor"] + losses["loss_value"]).backward()
        optimizer.step()
        optimizer.zero_grad()
        targets.step()
    if race.record_point(count * race.batch_steps, None):
        break
race.print_curve()
