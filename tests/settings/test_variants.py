"""An algorithm's name means the same from the command line, a file and a constructor."""

import dataclasses

import jax
import pytest

from jaxrl import UserError
from jaxrl.algos import maddpg, ppo
from jaxrl.runner.configuration import composition
from jaxrl.runner.storage import discovery
from jaxrl.settings.algorithms import VARIANTS
from jaxrl.settings.network import CriticConfig, NetworkConfig
from tests.settings.test_config import compose


def save_config(directory, overrides):
    discovery.create_run_directory(str(directory), compose(*overrides.split()))
    return f"config={directory}/config.yaml"


def get_td3_settings(algo):
    return algo.twin_critics, algo.actor_delay, algo.target_noise


@pytest.mark.parametrize("name", VARIANTS)
def test_a_constructor_matches_the_untuned_command(name):
    constructed = VARIANTS[name].config_type(name=name)
    assert repr(constructed) == repr(compose(f"algo={name}", "preset=none").algo)


def test_a_variant_fills_only_omitted_arguments():
    algo = maddpg.Config(name="td3", actor_delay=1, critic=CriticConfig((8,)))
    assert get_td3_settings(algo) == (True, 1, 0.2)
    assert (algo.critic.hidden_sizes, algo.critic.view) == ((8,), "own")
    assert ppo.Config(name="mappo", network=NetworkConfig((8,))).network.central_critic
    ablation = ppo.Config(name="mappo", network=NetworkConfig(central_critic=False))
    assert not ablation.network.central_critic
    assert jax.tree.map(lambda x: x, ablation) == dataclasses.replace(ablation) == ablation


def test_a_constructor_rejects_another_algorithms_name():
    with pytest.raises(UserError, match="'td3'"):
        ppo.Config(name="td3")


@pytest.mark.parametrize(
    ("old", "new", "env"),
    [
        ("ddpg", "td3", "pendulum"),
        ("td3", "ddpg", "pendulum"),
        ("ddpg", "matd3", "pendulum"),
        ("ppo", "mappo", "ant"),
        ("mappo", "ppo", "traffic_junction"),
        ("ppo", "dppo", "cartpole"),
        ("dppo", "ppo", "cartpole"),
        ("a2c", "reinforce", "pendulum"),
    ],
)
def test_an_algo_override_replaces_the_variant_of_a_saved_config(tmp_path, old, new, env):
    changed = compose(save_config(tmp_path, f"algo={old} env={env} seed=7"), f"algo={new}")
    expected = compose(f"algo={new}", f"env={env}").algo
    assert (changed.seed, changed.algo.name) == (7, new)
    for key in ("twin_critics", "actor_delay", "target_noise", "critic", "critic_lr", "epochs"):
        assert getattr(changed.algo, key, None) == getattr(expected, key, None)
    for key in ("central_critic", "distribution", "memory"):
        assert getattr(changed.algo.network, key, None) == getattr(expected.network, key, None)


def test_an_algo_override_keeps_the_users_values(tmp_path):
    saved = save_config(tmp_path, "algo=ddpg env=pendulum algo.actor_delay=5")
    overrides = saved, "algo=ddpg,td3", "algo.target_noise=0"
    ddpg, td3 = (
        composition.build_request(composition.parse(overrides)).resolve_configs("cpu").values()
    )
    assert get_td3_settings(ddpg.algo) == (False, 5, 0)
    assert get_td3_settings(td3.algo) == (True, 5, 0)
