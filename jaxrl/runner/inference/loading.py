"""Loads a run's policy and environment, and evaluates them."""

import dataclasses
import os
import shlex
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import jax
import jax.numpy as jnp

from jaxrl import envs
from jaxrl.algos import Learner, get_algorithm
from jaxrl.envs import HostEnv, Spec
from jaxrl.envs.callback_errors import unwrap_callback_errors
from jaxrl.envs.wrappers import Muted
from jaxrl.networks import Policy
from jaxrl.networks import comm as channels
from jaxrl.networks.sides import CrossPlayPolicy
from jaxrl.runner.compilation import xla_cache
from jaxrl.runner.configuration import custom_code
from jaxrl.runner.inference import evaluation, recording
from jaxrl.runner.inference.opening import OpenedRun, open_run
from jaxrl.runner.parallel import devices
from jaxrl.runner.parallel.sharding import DeviceLayout
from jaxrl.runner.reporting import console
from jaxrl.runner.storage import checkpoints, discovery
from jaxrl.runner.storage.checkpoints import Checkpoint
from jaxrl.runner.storage.run_directory import RunDirectory
from jaxrl.settings.commands import EpisodeOptions, EvaluateOptions, PolicyOptions
from jaxrl.settings.errors import UserError
from jaxrl.settings.run import RunConfig
from jaxrl.settings.tasks import WITH_SPEECH

if TYPE_CHECKING:
    import flax.linen as nn

CheckpointChoice = int | Literal["best", "latest"]

NON_WEIGHT_PREFIXES = "replay.", "rollout.", "learner.optimizer_state."


def load_policy(
    run_dir: str | os.PathLike[str],
    checkpoint: CheckpointChoice = "best",
    comm: str | None = None,
    actor_torso: "nn.Module | str | None" = None,
    algo: object = None,
) -> Policy:
    """Loads a run's policy. `checkpoint` is "best", "latest" or a saved step.

    If the run has a custom channel, actor torso or algorithm, pass it again.
    """
    options = {"checkpoint": checkpoint, "comm": comm, "actor_torso": actor_torso, "algo": algo}
    policy, _ = load_policy_and_spec(open_run(run_dir, PolicyOptions, options))
    return jax.tree.map(jnp.asarray, policy)


def load_policy_and_spec[Options: PolicyOptions](opened: OpenedRun[Options]) -> tuple[Policy, Spec]:
    """Returns the policy, and the spec of the environment that it was trained on."""
    run, config, options, objects = opened
    torso = custom_code.load_component("actor_torso", options.actor_torso, objects)
    return _load_policy(run, config, options.checkpoint, torso)


class EvalSetup(NamedTuple):
    """A policy and the environment to evaluate it in."""

    env: Any  # An `Env` or a `HostEnv`.
    policy: Any  # A `Policy`, or a `CrossPlayPolicy` of two.
    greedy: bool


def load_eval_setup[Options: EpisodeOptions](opened: OpenedRun[Options]) -> EvalSetup:
    _, config, options, objects = opened
    devices.start_backend()
    policy: Any
    policy, trained_spec = load_policy_and_spec(opened)
    if options.opponents:
        policy = CrossPlayPolicy(policy, _load_opponents(opened, trained_spec))
    env_config = dataclasses.replace(
        config.env, name=options.env or config.env.name, engine=options.engine or config.env.engine
    )
    if options.mute and config.env.name in WITH_SPEECH:
        env_config = dataclasses.replace(env_config, speech=False)
    env: Any = envs.from_config(env_config, objects.get("env"))
    env = env.match_actions(trained_spec) if isinstance(env, HostEnv) else env
    checkpoints.check_spec_matches(trained_spec, env.spec)
    greedy = (options.actions or config.eval.actions) == "greedy"
    return EvalSetup(Muted(env) if options.mute else env, policy, greedy)


def evaluate_run(opened: OpenedRun[EvaluateOptions]) -> dict[str, float]:
    with console.log_to_stderr(), xla_cache.use_disk_cache(), unwrap_callback_errors():
        options, (env, policy, greedy) = opened.options, load_eval_setup(opened)
        if options.record and isinstance(env, HostEnv):
            name = opened.config.env.name
            raise UserError(f"record does not apply to {name}, which runs on the host.")
        if options.record:
            recording.save_recording(
                options.record, env, greedy, policy, options.seed, options.episodes
            )
        workers = DeviceLayout(
            jax.local_devices()[: devices.get_max_device_count(options.episodes)]
        )
        evaluate = evaluation.make_evaluator(env, workers, policy, options.episodes, greedy)
        return evaluate([policy], [options.seed])[0]


def _load_opponents[Options: EpisodeOptions](opened: OpenedRun[Options], spec: Spec) -> Policy:
    _, config, options, objects = opened
    if not spec.sides:
        raise UserError("opponents requires a run with two learning sides, and this run has one.")
    run = discovery.find_single_run(str(options.opponents))
    other_config = read_related_config(run, config)
    if other_config.custom_code.get("comm") not in (None, options.opponents_comm):
        allow = shlex.quote(f"opponents_comm={other_config.comm.name}")
        raise UserError(f"The opponents' channel imports a module. To allow it, add {allow}")
    if other_config.actor_torso not in (None, config.actor_torso):
        raise UserError("The opponents have an actor_torso other than this run's.")
    torso = other_config.actor_torso and custom_code.load_component(
        "actor_torso", options.actor_torso, objects
    )
    policy, other_spec = _load_policy(run, other_config, "latest", torso)
    has_same_spec = dataclasses.replace(other_spec, max_steps=spec.max_steps) == spec
    if other_config.env.name != config.env.name or not has_same_spec:
        raise UserError(f"{run.path} did not train the same two sides of {config.env.name}.")
    return policy


def read_related_config(run: RunDirectory, config: RunConfig) -> RunConfig:
    """Reads the settings of `run`. If it has a custom algorithm, `config` must have the same."""
    other_config = run.read_config()
    if not other_config.custom_algo:
        return other_config
    if not (config.custom_algo and other_config.algo.name == config.algo.name):
        raise UserError(
            f"{run.path} has the custom algorithm {other_config.algo.name}, whose weights "
            f"only a run of that algorithm can use; got algo={config.algo.name}."
        )
    return other_config.override({}, type(config.algo))


def _load_policy(
    run: RunDirectory, config: RunConfig, choice: CheckpointChoice, torso: object
) -> tuple[Policy, Spec]:
    checkpoint = checkpoints.read(
        run, choice if isinstance(choice, int) else None, NON_WEIGHT_PREFIXES
    )
    template = make_learner_template(config, checkpoint.spec, {"actor_torso": torso})
    # Only the policy's arrays are read, since the critic may have a torso that was not given.
    policy_leaves = {id(x) for x in jax.tree.leaves(template.policy)}
    policy_template = jax.tree.map(
        lambda x: x if id(x) in policy_leaves else None, template.weights
    )
    learner = template.replace(
        **checkpoint.fill(get_weights_name(checkpoint, choice), policy_template)
    )
    return learner.policy, checkpoint.spec


def make_learner_template(
    config: RunConfig, spec: Spec, components: Mapping[str, object]
) -> Learner:
    """Returns the algorithm's state with abstract arrays."""
    init, channel = get_algorithm(config.algo).init, channels.make(config.comm)
    return jax.eval_shape(
        lambda: init(jax.random.key(0), spec, config.algo, 1, channel, **components)
    )


def get_weights_name(checkpoint: Checkpoint, choice: CheckpointChoice) -> str:
    """Returns "best" or "learner". Before its first evaluation, a run has only the latter."""
    has_best = checkpoint.metadata["best_step"] is not None
    return "best" if choice == "best" and has_best else "learner"
