"""The options of the commands: train, evaluate, play, export, plot and compare."""

from dataclasses import dataclass
from typing import ClassVar, Literal

from jaxrl.settings import tasks
from jaxrl.settings.env import EngineName
from jaxrl.settings.errors import UserError
from jaxrl.settings.fields import setting
from jaxrl.settings.run import RunConfig


@dataclass(frozen=True)
class TrainOptions:
    """The overrides of `jaxrl.train` that are not stored in config.yaml."""

    config: str | None = setting(
        None, "A YAML file of settings, laid out as a run's config.yaml.", is_verbatim=True
    )
    run_dir: str | None = setting(
        None, "The output directory; null is a new one under runs/.", is_verbatim=True
    )
    resume: str | None = setting(None, "The directory of a run to resume.", is_verbatim=True)


@dataclass(frozen=True)
class PolicyOptions:
    required_code: ClassVar[tuple[str, ...]] = ("algo", "comm", "actor_torso")  # Custom code.

    checkpoint: int | Literal["best", "latest"] = setting(
        "best", "best, latest or a saved step.", low=0
    )
    comm: str | None = setting(
        None, "Repeat a run's custom comm=<module>:<Class> to allow its import.", is_name=True
    )
    actor_torso: str | None = setting(
        None, "Repeat a run's actor_torso=<module>:<name> to allow its import.", is_name=True
    )
    algo: str | None = setting(
        None, "Repeat a run's custom algo=<module>:<name> to allow its import.", is_name=True
    )

    def check(self, run: RunConfig) -> None:
        run.check_choices(vars(self), self.required_code)


@dataclass(frozen=True)
class ExportOptions(PolicyOptions):
    file: str | None = setting(
        None,
        "The output .jaxexport or .onnx file; null is policy.jaxexport in the run.",
        is_verbatim=True,
    )
    actions: Literal["greedy", "sample"] = setting(
        "greedy", "With sample, the exported function also takes a PRNG key."
    )
    masks: tuple[Literal["actions", "alive", "hears"], ...] = setting(
        (), "The masks that the exported function takes: actions, alive or hears."
    )


@dataclass(frozen=True)
class EpisodeOptions(PolicyOptions):
    required_code = (*PolicyOptions.required_code, "env")

    actions: Literal["greedy", "sample"] | None = setting(
        None, "Greedy (deterministic) or sampled actions; null is the run's eval.actions."
    )
    seed: int = setting(0, "The random seed of the episodes.", low=0, high=2**32 - 1)
    mute: bool = setting(
        False, "Blocks all messages between agents, as an ablation of the channel."
    )
    opponents: str | None = setting(
        None,
        "Cross-play: another run, whose latest policy controls the second side.",
        is_verbatim=True,
    )
    opponents_comm: str | None = setting(
        None, "Repeat the custom comm= of the opponents' run to allow its import.", is_verbatim=True
    )
    env: str | None = setting(
        None,
        "Repeat a run's env= to allow its import, or name an environment object.",
        is_name=True,
    )
    engine: EngineName | None = setting(
        None, "Replaces the run's env.engine; mujoco tests the policy in C MuJoCo."
    )

    def check(self, run: RunConfig) -> None:
        super().check(run)
        communicates = run.comm.name != "none" or run.env.name in tasks.WITH_SPEECH
        if self.mute and not (communicates or run.algo.has_channel or self.opponents):
            raise UserError("mute=true needs a channel, and this run has comm=none.")


@dataclass(frozen=True)
class EvaluateOptions(EpisodeOptions):
    episodes: int = setting(100, "The number of complete episodes.", low=1, high=2**24)
    record: str | None = setting(
        None,
        "An output .npz file for each step's observations, actions and messages.",
        is_verbatim=True,
    )


@dataclass(frozen=True)
class PlayOptions(EpisodeOptions):
    file: str | None = setting(
        None,
        "The output video (.gif, .mp4) or stills (.png, .pdf); null is play.gif in the run.",
        is_verbatim=True,
    )
    seconds: float = setting(10.0, "The maximum duration of the video.", low=0.1, high=600)
    width: int = setting(480, "The width of the video, in pixels.", low=64, high=2048)


@dataclass(frozen=True)
class SelectionOptions:
    """The options of the commands that read many runs."""

    labels: tuple[str, ...] = setting(
        (), "A name for each DIR, in place of its algorithm's, as in labels=before,after."
    )
    env: tuple[str, ...] = setting((), "The tasks to include, in order; [] is all of them.")


@dataclass(frozen=True)
class PlotOptions(SelectionOptions):
    x: Literal["steps", "seconds"] = setting("steps", "The horizontal axis.")
    metric: tuple[str, ...] | None = setting(
        None, "Keys of metrics.jsonl, with a panel for each; null is the training return."
    )
    smoothing: float = setting(
        0.0,
        "The weight of an exponential moving average, as in TensorBoard; 0 is none.",
        low=0,
        high=0.999,
    )
    file: str | None = setting(
        None, "The output .png, .pdf or .svg; null is ./curves.png.", is_verbatim=True
    )


@dataclass(frozen=True)
class CompareOptions(SelectionOptions):
    metric: str = setting(
        "return_mean", "Any score that evaluate reports, such as success_rate.", is_name=True
    )
    checkpoint: Literal["latest", "best"] = setting(
        "latest", "latest is the last evaluation; best is the best policy on held-out episodes."
    )
    reference: str | None = setting(
        None,
        "A YAML file of `task: [low, high]` to normalise by; null is the range of the runs.",
        is_verbatim=True,
    )
    normalize: bool = setting(True, "false aggregates raw scores, for tasks on one scale.")
    rows: Literal["algorithms", "tasks"] = setting(
        "algorithms", "The rows of a Markdown or LaTeX table."
    )
    format: Literal["markdown", "csv", "latex"] | None = setting(
        None, "markdown, csv or latex; null follows the extension of file, or else is markdown."
    )
    file: str | None = setting(
        None, "The output .md, .csv or .tex; null prints the table.", is_verbatim=True
    )

    def __post_init__(self) -> None:
        if self.reference and not self.normalize:
            raise UserError(f"reference={self.reference} requires normalize=true.")


OPTION_TYPES: dict[str, type] = {
    "train": TrainOptions,
    "evaluate": EvaluateOptions,
    "play": PlayOptions,
    "export": ExportOptions,
    "plot": PlotOptions,
    "compare": CompareOptions,
}
