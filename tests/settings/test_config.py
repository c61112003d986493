import shlex

import hydra
import pytest

from jaxrl import UserError
from jaxrl.runner.configuration import composition, custom_code, presets
from jaxrl.runner.storage import discovery
from jaxrl.runner.storage.run_directory import RunDirectory
from jaxrl.settings import suites
from jaxrl.settings.algorithms import VARIANTS
from jaxrl.settings.run import RunConfig


def compose(*overrides, hardware="cpu"):
    (settings,) = (
        composition.build_request(composition.parse(overrides)).resolve_configs(hardware).values()
    )
    settings.check_sizes()
    return settings


def test_overrides_take_precedence_over_presets_and_presets_over_defaults():
    tuned = compose("env=hopper")
    changed = compose("env=hopper", "algo.gamma=0.5", "total_steps=2e6")
    assert tuned.algo.gamma != RunConfig().algo.gamma
    assert (changed.algo.gamma, changed.algo.lr) == (0.5, tuned.algo.lr)
    assert (type(changed.total_steps), changed.total_steps) == (int, 2_000_000)
    assert compose("preset=none") == RunConfig(preset="none")


def test_the_preset_follows_the_hardware():
    on_gpu = compose(hardware="accelerator")
    assert on_gpu.num_envs > compose().num_envs
    assert compose("preset=accelerator").algo == on_gpu.algo
    assert compose("env=gymnax/Acrobot-v1", hardware="accelerator").num_envs > RunConfig().num_envs


@pytest.mark.parametrize(
    "algo", [x for x in VARIANTS if x != "flashsac"]
)  # It has a general preset.
def test_an_accelerator_makes_as_many_updates_from_more_data(algo):
    for env in ("walker2d", "minatar/freeway", "traffic_junction", "mpe/simple", "gymnax/any"):
        choices = f"algo={algo}", f"env={env}"
        on_cpu, on_gpu = compose(*choices), compose(*choices, hardware="accelerator")
        assert on_gpu.num_envs == 8 * on_cpu.num_envs
        assert on_gpu.total_updates == on_cpu.total_updates
        assert getattr(on_gpu.algo, "batch_size", 0) == 8 * getattr(on_cpu.algo, "batch_size", 0)


def test_explicit_sizes_and_host_environments_are_not_scaled():
    assert compose("env=ant", "num_envs=64", hardware="accelerator").num_envs == 64
    assert compose("env=atari/pong", hardware="accelerator") == compose("env=atari/pong")


def test_presets_apply_from_general_to_specific(monkeypatch):
    table = {
        ("all", "cpu", "a2c"): {"seed": 1, "num_envs": 1, "total_steps": 1, "devices": 1},
        ("minatar", "cpu", "all"): {"num_envs": 2, "total_steps": 2, "devices": 2},
        ("minatar", "cpu", "a2c"): {"total_steps": 3, "devices": 3},
        ("minatar/asterix", "cpu", "a2c"): {"extends": ["atari", "ppo"], "devices": 4},
        ("atari", "cpu", "ppo"): {"num_seeds": 5, "devices": 5},
    }
    monkeypatch.setattr(presets, "read_presets", lambda: table)
    actual = composition.compose({"algo": "a2c", "env": "minatar/asterix"}, "cpu")
    assert (actual.seed, actual.num_envs, actual.total_steps, actual.devices, actual.num_seeds) == (
        1,
        2,
        3,
        4,
        5,
    )


@pytest.mark.parametrize("key", presets.read_presets(), ids=str)
def test_every_preset_is_used_and_splits_over_common_numbers_of_devices(key):
    algo = {"all": "a2c", "on_policy": "a2c", "off_policy": "matd3"}.get(key.algo, key.algo)
    suite, _, task = key.task.replace("all", "gymnax").partition("/")
    env, level = (
        (f"{suite}/{task or 'any'}", "")
        if f"{suite}/<id>" in suites.describe_tasks()
        else (suite, task)
    )
    assert key in presets.find_presets(key.hardware, algo, f"{env}/{level}".rstrip("/"))
    choices = [f"env.level={level}", "comm=sarnet"] if level else []
    settings = compose(f"algo={algo}", f"env={env}", *choices, hardware=key.hardware)
    counts = (1, 2, 3, 4, 6, 8, 12)
    if key.hardware == "reference":  # Most papers have a single environment.
        counts = (1,)
    elif settings.algo.buffer_steps or {algo, suite} & {"a3c", "atari", "gym", "minatar"}:
        counts = (1, 2, 4, 8)
    assert not any(settings.find_divisibility_error(count) for count in counts)


@pytest.mark.parametrize("algo", VARIANTS)
@pytest.mark.parametrize("env", ["traffic_junction", "mpe/simple_tag", "predator_prey"])
def test_every_algorithms_presets_are_valid_for_a_team_with_a_channel(algo, env):
    assert compose(f"algo={algo}", f"env={env}", "comm=sarnet").find_divisibility_error(2) is None


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("algo=pop", "Unknown algo 'pop'. Did you mean 'ppo'?"),
        ("comm=radio", "Choose from: commnet, ic3net, none, sarnet, tarmac"),
        ("comm=a:b:c", "Expected comm=<module>:<Class>"),
        ("comm=commnet comm.rounds=2", "Unknown setting 'comm.rounds'"),
        ("env=hopper env.level=hard", "for traffic_junction only"),
        ("env=traffic_junction env.level=harder", "easy or medium or hard"),
        ("env=mpe/simple_tag env.num_agents=9", "mpe/simple_spread only"),
        ("env=predator_prey env.curriculum=true", "add env.opponents=scripted"),
        ("algo=td3 algo.buffer_steps=10", "learning would never begin"),
        ("algo=matd3 env=navigation comm=sarnet algo.batch_size=10", "Use a multiple of 4"),
        ("algo=mappo algo.network.shared=true", "set algo.network.shared=false"),
        ("algo=acktr algo.network.separate_weights=true", "separate_weights=false"),
        ("comm=sarnet preset=none num_envs=6", "Use a multiple of 4"),
        ("env=sega/sonic", "Unknown env 'sega/sonic'"),
        ("env=gym/a:b:c", "gym/<module>:<id>"),
        ("env=gym/ALE/Pong-v5", "env=atari/pong"),
        ("algo=a2c algo.clip=0.1", "Unknown setting 'algo.clip'"),
        ("algo=a3c preset=none algo.num_workers=7", "Use a multiple of 7, such as num_envs=98"),
        ("algo=a3c algo.num_workers=3 devices=2", "num_workers=3 does not split evenly"),
        ("algo=dppo algo.network.shared=true", "set algo.critic_lr=null"),
        ("algo.network.conv_layers=[[16,8]]", "[channels,kernel,stride]"),
        ("algo.network.conv_layers=[[16,8,0]]", "at least 1"),
        ("algo.network.conv_layers=[16,8,4]", "a list of lists"),
        ("algo.gama=0.9", "Did you mean 'algo.gamma'?"),
        ("lr=0.1", "Did you mean 'algo.lr'?"),
        ("alog.lr=0.1", "Unknown setting 'alog.lr'. Did you mean 'algo.lr'?"),
        ("env.name=cartpole", "Use env=cartpole"),
        ("eval=3", "eval.every, eval.episodes"),
        ("seed.low=3", "seed must be an integer"),
        ("seed=1.5", "seed must be an integer, not 1.5"),
        ("seed=" + "9" * 400, "seed must be an integer"),
        ("preset=" + "x" * 400, "preset must be auto or"),
        ("seed=true", "seed must be an integer"),
        ("seed=1,2 num_seeds=2", "either several values of seed, or num_seeds"),
        ("seed=1,1", "each value once"),
        ("algo=ppo,ppo", "each value once"),
        ("grid=['algo.lr=1,']", "Cannot read 'algo.lr=1,'"),
        ("seed=range(0,1000000000)", "the limit is 4,096"),
        ("seed=4294967295 num_seeds=2", "seed + num_seeds must be at most"),
        ("num_seeds=3000 algo.lr=1,2", "6,000 members"),
        ("algo.lr=interval(0,1)", "one by one"),
        ("algo.gamma=0.9,1.1", "algo.gamma must be at most 1, not 1.1"),
        ("algo=a2c algo.clip=0.1,0.2", "Unknown setting 'algo.clip'"),
        ("algo.network.hidden_sizes=64,32", "such as [64,64]"),
        ("grid=[os]", "Cannot read 'os' in grid"),
        ("optimizer=adam", "Expected optimizer=<module>:<name>"),
        ("algo.network.critic_only=[a] algo.network.shared=true", "inputs that the actor lacks"),
        ("hosts.coordinator=node1", "HOST:PORT"),
        ("hosts.coordinator=127.0.0.1:1", "such as hosts.count=2"),
        ("hosts.count=2 hosts.rank=2", "must be below hosts.count"),
        ("seed=[", "Cannot read the value"),
        ("seed", "Expected key=value"),
        ("--seed=1", "Expected key=value"),
        ("algo.lr=nan", "must be a number"),
        ("algo.gamma=1.01", "at most 1"),
        ("num_envs=0", "at least 1"),
        ("devices=all", "an integer or auto"),
        ("algo.network.hidden_sizes=64", "such as [64,64]"),
        ("algo.network.hidden_sizes=[64,0]", "at least 1"),
        ("algo.minibatches=7", "Use a multiple of 7, such as num_envs=98"),
        ("num_envs=1e9", "Lower one of them"),
        ("total_steps=1e30", "Lower it"),
    ],
)
def test_an_invalid_override_error_names_the_fix(override, message):
    with pytest.raises(UserError) as raised:
        compose(*override.split())
    assert message in str(raised.value)


def test_traced_settings_vary_between_members_and_others_between_runs():
    sweep = "env=cartpole,minatar/breakout", "algo.critic_lr=null,0.1", "algo.lr=1e-5,2", "seed=7,3"
    runs = composition.build_request(composition.parse(sweep)).resolve_configs("cpu")
    assert list(runs)[::3] == [
        "0-env=cartpole-critic_lr=None",
        "3-env=minatar_breakout-critic_lr=0.1",
    ]
    assert [run.total_steps for run in runs.values()] == [5e5, 5e5, 1e7, 1e7]  # Each its preset.
    for run in runs.values():
        assert [(x.algo.lr, x.seed) for x in run.members] == [(1e-5, 7), (1e-5, 3), (2, 7), (2, 3)]


def test_a_grid_over_modules_resumes_with_the_command_that_is_printed(tmp_path):
    sweep = "loss=null,mine:a,mine:b", "algo.epochs=1,2"
    runs = composition.build_request(composition.parse(sweep)).resolve_configs("cpu")
    discovery.create_run_directory(str(tmp_path), None)
    for name, settings in runs.items():
        RunDirectory(tmp_path / name).truncate_to_step(settings, 0)
    printed = shlex.split(custom_code.format_resume_command(tmp_path, *runs.values()))[3:]
    for resume_overrides in (printed, [printed[0], *sweep]):
        assert (
            composition.build_request(composition.parse(resume_overrides)).resolve_configs("cpu")
            == runs
        )
    with pytest.raises(UserError, match="To allow it, add loss=mine:b"):
        composition.build_request(composition.parse([printed[0], "loss=mine:a"])).resolve_configs(
            "cpu"
        )


def test_only_srun_sets_the_host_count(monkeypatch):
    monkeypatch.setenv("SLURM_NTASKS", "4")  # As in a batch script.
    assert composition.build_request({}).hosts.count == 1
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "4")
    assert composition.build_request({}).hosts.count == 4
    assert composition.build_request({"hosts.count": 1}).hosts.count == 1


def test_paths_are_parsed_verbatim():
    path = "C:\\my runs/é,[1]=${x}"
    assert composition.parse([f"run_dir={path}"]) == {"run_dir": path}


def test_composition_works_inside_a_hydra_application(tmp_path):
    (tmp_path / "mine.yaml").write_text("answer: 42")
    with hydra.initialize_config_dir(str(tmp_path), version_base="1.3"):
        assert compose("env=cartpole").env.name == "cartpole"
        assert hydra.compose("mine").answer == 42


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_config_is_read_in_any_supported_encoding(tmp_path, encoding):
    run, settings = RunDirectory(tmp_path), compose("algo.lr=1e-5", "init_from=é/${oc.env:HOME}")
    run.write_config(settings)
    text = "# réglages\n" + (tmp_path / "config.yaml").read_text()
    (tmp_path / "config.yaml").write_text(text, encoding=encoding, newline="\r\n")
    assert run.read_config() == settings


@pytest.mark.parametrize(
    "text",
    ["", "seed: [", "_target_: os.system", "algo: {name: [os]}", "seed: !!python/name:os.system"],
)
def test_a_malformed_or_executable_config_is_rejected(tmp_path, text):
    (tmp_path / "config.yaml").write_text(text)
    with pytest.raises(UserError, match="Cannot read"):
        RunDirectory(tmp_path).read_config()


def test_help_shows_only_the_settings_that_the_task_takes():
    for_hopper, for_prey = (
        composition.format_help("", [f"env={x}"]) for x in ("hopper", "predator_prey")
    )
    for key, is_hoppers in {"env.mass_scale=": True, "env.num_opponents=": False}.items():
        assert (key in for_hopper, key in for_prey) == (is_hoppers, not is_hoppers)
