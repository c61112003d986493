"""Reads the action encoding and the `init_from` weights of a stored run."""

import dataclasses
from typing import Any

from jaxrl.envs import Env, HostEnv, Spec
from jaxrl.runner import cli
from jaxrl.runner.inference.loading import (
    NON_WEIGHT_PREFIXES,
    get_weights_name,
    make_learner_template,
    read_related_config,
)
from jaxrl.runner.storage import checkpoints, discovery
from jaxrl.runner.storage.run_directory import RunDirectory
from jaxrl.runner.training.train_step import Job
from jaxrl.settings.errors import UserError
from jaxrl.settings.fields import select_values, walk
from jaxrl.settings.run import RunConfig


def match_stored_actions(
    env: Env | HostEnv, config: RunConfig, resumed: RunDirectory | None
) -> Env | HostEnv:
    """Returns `env` with the action encoding of the resumed run, or of the `init_from` run."""
    if not (isinstance(env, HostEnv) and env.indexed):
        return env
    members = [resumed.get_member(x) for x in range(len(config.members))] if resumed else []
    runs = [resumed] if resumed and len(members) == 1 else members
    source = next((run for run in runs if run.list_saved_steps()), None)
    if source is None and config.init_from:
        source = discovery.find_single_run(config.init_from)
    if source is None:
        return env
    return env.match_actions(checkpoints.read(source, skip=NON_WEIGHT_PREFIXES).spec)


def load_starting_weights(job: Job) -> dict[str, Any] | None:
    """Returns the weights of the `init_from` run, if set, after checking that they fit this run."""
    config, spec = job.config, job.env.spec
    if config.init_from is None:
        return None
    source = discovery.find_single_run(config.init_from)
    source_config = read_related_config(source, config)
    if source_config.algo.family != config.algo.family:
        raise UserError(
            f"init_from: the networks of {source_config.algo.name} are not those of "
            f"{config.algo.name}."
        )
    values = {key: value for key, _, value in walk(config)}
    required_overrides = [
        f"{key.removesuffix('.name')}={cli.format_value(value)}"
        for key, value in select_values(source_config, "affects_weights").items()
        if value != values.get(key, value)
    ]
    for key in ("actor_torso", "critic_torso"):
        if bool(name := getattr(source_config, key)) != bool(getattr(config, key)):
            required_overrides.append(f"{key}={name}" if name else f"no {key}")
    checkpoint = checkpoints.read(source, skip=NON_WEIGHT_PREFIXES)
    if not _is_compatible(checkpoint.spec, spec, config):
        raise UserError(
            "init_from: that run's task has other observations, actions or agents "
            f"than {config.env.name}."
        )
    if required_overrides:  # Before the channel is created, which may import a module.
        raise UserError(f"init_from: that run's weights need {' '.join(required_overrides)}.")
    template = make_learner_template(source_config, checkpoint.spec, job.components)
    return checkpoint.fill(get_weights_name(checkpoint, "best"), template.weights)


def _is_compatible(trained: Spec, spec: Spec, config: RunConfig) -> bool:
    """Compares the specs. Weights that all agents share fit a team of any size."""
    if trained.team_shape and not config.algo.depends_on_team_size:
        trained = dataclasses.replace(trained, team_shape=spec.team_shape or trained.team_shape)
    ignored = {name: getattr(spec, name) for name in ("max_steps", "mirror", "stacks_frames")}
    return dataclasses.replace(trained, **ignored) == spec
