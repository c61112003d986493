"""An accelerator's presets keep the experiment that the user specified."""

import pytest

from jaxrl import UserError
from jaxrl.runner.configuration import composition, presets
from jaxrl.settings.algorithms import VARIANTS
from tests.settings.test_config import compose


@pytest.mark.parametrize(
    "overrides",
    [
        "env=walker2d total_steps=5e6",
        "env=walker2d num_envs=192",
        "env=hopper total_steps=3e6",
        "env=cartpole total_steps=5e5",
        "algo=td3 env=hopper algo.batch_size=64",
        "algo=td3 env=hopper algo.buffer_steps=2e4",
        "algo=td3 env=hopper algo.warmup_steps=0",
    ],
)
def test_a_given_size_makes_the_settings_independent_of_the_hardware(overrides):
    assert compose(*overrides.split(), hardware="accelerator") == compose(*overrides.split())


def test_scaling_keeps_the_update_count_and_the_replay_span():
    assert compose("env=walker2d", "total_steps=5e6", "preset=accelerator").total_updates == 814
    scaled = compose("algo=td3", "env=pendulum", "preset=accelerator")
    assert (scaled.num_envs, scaled.total_steps, scaled.algo.batch_size) == (256, 400_000, 1024)
    assert (scaled.algo.buffer_steps, scaled.algo.warmup_steps) == (800_000, 16_000)


@pytest.mark.parametrize("task", ["hopper", "playground/Go1JoystickFlatTerrain"])
def test_a_tuned_accelerator_preset_stays_if_named(task):
    overrides = f"env={task} preset=accelerator"
    shortened = compose(*overrides.split(), "total_steps=1e7", hardware="accelerator")
    assert shortened.num_envs > 1000
    assert shortened.algo == compose(*overrides.split(), hardware="accelerator").algo


def test_preset_locomotion_gives_any_robot_the_settings_of_the_example():
    example = compose("env=examples.quadruped:joystick")
    assert compose("env=examples.tripod:walk", "preset=locomotion").algo == example.algo
    assert example.algo.stagger_episodes


def test_one_reward_weight_of_a_preset_can_be_overridden():
    config = compose("env=playground/Go1JoystickFlatTerrain", "env.reward_weights.pose=7")
    assert config.env.reward_weights["pose"] == 7
    assert config.env.reward_weights["tracking_lin_vel"] > 1


def test_cartpole_learns_with_the_same_settings_on_an_accelerator():
    assert compose("env=cartpole", hardware="accelerator").algo == compose("env=cartpole").algo


@pytest.mark.parametrize(
    ("overrides", "hardware", "expected"),
    [
        ("algo=dppo env=hopper", "cpu", "Presets: all.cpu.dppo, hopper.cpu.dppo."),
        ("env=gymnax/Acrobot-v1", "cpu", "Presets: none"),
        ("preset=none", "accelerator", "Presets: none"),
        ("env=hopper", "accelerator", "Presets: hopper.accelerator.ppo."),
        ("env=ant", "accelerator", "ant.cpu.ppo; total_steps, num_envs are multiplied by 8."),
        ("total_steps=9", "accelerator", "Add preset=accelerator for hopper.accelerator.ppo."),
    ],
)
def test_the_description_names_the_presets(overrides, hardware, expected):
    assert expected in composition.build_request(
        composition.parse(overrides.split())
    ).describe_presets("", hardware)


@pytest.mark.parametrize("override", ["total_steps=2e8", "num_envs=6144"])
def test_a_tuned_accelerator_preset_stays_for_a_run_at_least_as_long(override):
    changed = compose(override, hardware="accelerator")
    assert changed.algo == compose(hardware="accelerator").algo
    assert changed.total_updates > 1000


def test_presets_are_selected_once_for_each_hardware(monkeypatch):
    calls, select_presets = [], presets.select_presets
    monkeypatch.setattr(presets, "select_presets", lambda *x: calls.append(x) or select_presets(*x))
    request = composition.build_request({"env": "cartpole"})
    assert request.resolve_configs("cpu") == request.resolve_configs("cpu")
    assert "cartpole.cpu.ppo" in request.describe_presets("", "cpu")
    assert len(calls) == 1


@pytest.mark.parametrize("algo", VARIANTS)
def test_every_algorithm_has_reference_settings_for_each_kind_of_task(algo):
    for env in ("hopper", "cartpole", "atari/pong", "predator_prey"):
        assert compose(f"algo={algo}", f"env={env}", "preset=reference").algo.name == algo


def test_flashsac_has_its_published_sizes_on_an_accelerator_unless_the_run_is_short():
    published = compose("algo=flashsac", "env=pendulum", hardware="accelerator")
    assert (published.num_envs, published.algo.batch_size) == (1024, 2048)
    assert (published.algo.network.width, published.algo.critic.width) == (128, 256)
    for overrides in (("env=pendulum", "total_steps=5e4"), ("env=gym/Pendulum-v1",)):
        on_accelerator = compose("algo=flashsac", *overrides, hardware="accelerator")
        assert on_accelerator == compose("algo=flashsac", *overrides)


@pytest.mark.parametrize("algo", ["ppo", "dqn", "pqn"])
@pytest.mark.parametrize("env", ["predator_prey", "deception", "mpe/simple_tag"])
def test_opposing_sides_do_not_share_weights(algo, env):
    assert compose(f"algo={algo}", f"env={env}").algo.network.separate_weights


def test_stream_size_requires_a_dueling_network_which_dqn_has_by_default():
    assert compose("algo=dqn", "env=cartpole", "algo.network.stream_size=8").algo.network.dueling
    with pytest.raises(UserError, match="stream_size requires"):
        compose("algo=pqn", "env=cartpole", "algo.network.stream_size=8")
