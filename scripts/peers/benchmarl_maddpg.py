"""BenchMARL's MADDPG on VMAS's simple_spread. It has no score, since the simulator differs."""

import tempfile

import race
import torch
from benchmarl.algorithms import MaddpgConfig
from benchmarl.environments import VmasTask
from benchmarl.experiment import Callback, Experiment, ExperimentConfig
from benchmarl.models import MlpConfig


class Timer(Callback):
    def on_batch_collected(self, batch):
        if race.record_point(self.experiment.total_frames, None):
            race.print_curve()
            raise SystemExit


def make_mlp_config(network: dict) -> MlpConfig:
    activation = {"relu": torch.nn.ReLU, "swish": torch.nn.SiLU}[network["activation"]]
    return MlpConfig(network["hidden_sizes"], torch.nn.Linear, activation)


algo, settings = race.algo, ExperimentConfig.get_from_yaml()
task = VmasTask.SIMPLE_SPREAD.get_from_yaml()
task.config["max_steps"] = 26
with tempfile.TemporaryDirectory() as directory:
    vars(settings).update(
        off_policy_collected_frames_per_batch=race.batch_steps,
        off_policy_n_envs_per_worker=race.config["num_envs"],
        off_policy_n_optimizer_steps=algo["gradient_steps"],
        off_policy_train_batch_size=algo["batch_size"],
        off_policy_memory_size=algo["buffer_steps"],
        clip_grad_val=None,
        evaluation=False,
        loggers=[],
        create_json=False,
        save_folder=directory,
    )
    Experiment(
        task,
        MaddpgConfig.get_from_yaml(),
        make_mlp_config(algo["network"]),
        race.seed,
        settings,
        critic_model_config=make_mlp_config(algo["critic"]),
        callbacks=[Timer()],
    ).run()
