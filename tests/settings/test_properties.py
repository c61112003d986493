"""Randomised property tests over all settings, and over files of settings."""

import random
from typing import Literal, get_args, get_origin

import pytest

from jaxrl import UserError
from jaxrl.runner import cli
from jaxrl.runner.configuration import composition
from jaxrl.runner.storage import discovery
from jaxrl.settings import comm, suites
from jaxrl.settings.algorithms import VARIANTS
from jaxrl.settings.fields import walk

UNUSUAL_VALUES = (
    *("0", "-1", "1", "3", "0.5", "1e-50", "1e39", "1e400", "nan", "inf", "true", "null", "[]"),
    *("[0]", "[[1,2]]", "[1,null]", "{a:1}", "é", "'x'", "a:b", "${oc.env:HOME}", "1,2", "1,x"),
    *("range(0,0)", "range(0,2,0)", "sort(1,a)", "int(1.5)", "glob(*)", "(", " ", "9" * 30, "own"),
)


def compose(*overrides):
    runs = composition.build_request(composition.parse(overrides)).resolve_configs("cpu")
    for run in runs.values():
        run.check_sizes()
    return next(iter(runs.values()))


def sample_base_choices(generator):
    choices = [
        f"{group}={generator.choice(sorted(names))}"
        for group, names in {
            "algo": VARIANTS,
            "env": [x for x in suites.describe_tasks() if "/" not in x],
            "comm": comm.DESCRIPTIONS,
        }.items()
    ]
    return choices, [x for x in walk(compose(*choices)) if not x[0].endswith(".name")]


def sample_value(generator, field, value):
    if get_origin(field.type) is Literal:
        return generator.choice(get_args(field.type))
    if type(value) is float:
        return (
            generator.uniform(field.metadata["low"], field.metadata["high"] or 1) ** 3
            + field.metadata["low"] / 2
        )
    return not value if type(value) is bool else value


@pytest.mark.parametrize("seed", range(12))
def test_an_override_is_applied_and_round_trips_through_yaml(seed, tmp_path):
    generator = random.Random(seed)
    choices, fields = sample_base_choices(generator)
    applied = {}
    for key, field, value in generator.sample([x for x in fields if x[0] != "preset"], 8):
        requested = applied | {key: sample_value(generator, field, value)}
        try:
            settings = compose(
                *choices, *(f"{k}={cli.format_value(x)}" for k, x in requested.items())
            )
            applied = requested
        except UserError:
            continue
    assert len(applied) >= 4
    assert {key: x for key, _, x in walk(settings) if key in applied} == applied
    run = discovery.create_run_directory(str(tmp_path), settings)
    assert run.read_config() == compose(f"config={tmp_path}/config.yaml") == settings


@pytest.mark.parametrize("seed", range(6))
def test_any_value_is_accepted_or_rejected_in_one_line(seed):
    generator = random.Random(seed)
    choices, fields = sample_base_choices(generator)
    for unusual_value in UNUSUAL_VALUES:
        key = generator.choice([key for key, *_ in fields] + ["algo", "env", "hosts.count", "grid"])
        try:
            compose(*choices, f"{key}={unusual_value}")
        except UserError as error:
            assert "\n" not in str(error)  # noqa: PT017


@pytest.mark.parametrize("algo", ["ppo", "a3c", "acktr", "matd3"])
def test_a_misspelt_key_gets_a_suggestion_and_a_bound_is_enforced(algo):
    saved = compose(f"algo={algo}", "env=navigation", "comm=sarnet")
    generator = random.Random(algo)
    for key, field, value in walk(saved):
        if len(field.name) > 6:
            cut = len(key) - generator.randrange(2, 6)
            with pytest.raises(UserError, match=f"Did you mean '{key}'"):
                composition.change_on_resume(saved, {key[:cut] + key[cut + 1 :]: 1})
        for bound, past in ((field.metadata["low"], -1), (field.metadata["high"], 1)):
            if bound is not None and type(value) in (int, float):
                with pytest.raises(UserError, match=f"{key} must be at (least|most) {bound:,}"):
                    composition.change_on_resume(saved, {key: bound + past})


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")]
)
def test_a_settings_file_is_read_in_any_supported_encoding(tmp_path, encoding, newline):
    text = "# Réglages\nenv: cartpole\nalgo:\n  name: a2c\n  lr: 1e-4\ntotal_steps: 2e6\nseed: 3\n"
    (tmp_path / "é.yaml").write_text(text + "log.wandb_project: café\n", encoding, newline=newline)
    applied = "env=cartpole algo=a2c algo.lr=1e-4 total_steps=2e6 seed=4 log.wandb_project='café'"
    assert compose(f"config={tmp_path}/é.yaml", "seed=4") == compose(*applied.split())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("env: os:getcwd", "imports the module 'os'. To allow it, add env=os:getcwd"),
        ("optimizer: os:getcwd", "imports the module 'os'"),
        ("algo: {_target_: os.getcwd}", "Unknown setting 'algo._target_'"),
        ("seed: ${oc.env:HOME}", "seed must be an integer, not '..oc.env"),
        ("seed: !!python/object/apply:os.getpid []", "Cannot read"),
        ("algo: [ppo]", "algo must be one name"),
        ("a: &a {a: *a}", "Unknown setting"),
    ],
)
def test_a_settings_file_executes_no_code(tmp_path, text, message):
    (tmp_path / "theirs.yaml").write_text(text)
    with pytest.raises(UserError, match=message):
        compose(f"config={tmp_path}/theirs.yaml")


def test_an_override_replaces_a_list_in_the_file_and_keeps_the_others(tmp_path):
    discovery.create_run_directory(str(tmp_path), compose("algo.lr=1e-5,2", "seed=3,4"))
    settings = compose(f"config={tmp_path}/config.yaml", "algo.lr=5")
    assert [(x.algo.lr, x.seed) for x in settings.members] == [(5, 3), (5, 4)]
