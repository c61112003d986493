"""Evaluates a trained policy on new episodes, and prints their metrics as one JSON object.

usage: python -m jaxrl.evaluate DIR [SETTING=VALUE ...]
"""

import json

from jaxrl.runner import cli
from jaxrl.runner.inference import opening
from jaxrl.runner.storage import outputs
from jaxrl.settings.commands import EvaluateOptions


def evaluate(arguments: list[str]) -> None:
    opened = opening.open_run_from_arguments(arguments, EvaluateOptions)
    if opened.options.record:
        outputs.check(opened.options.record, [".npz"])

    # Imported after validation, since it imports JAX.
    from jaxrl.runner.inference.loading import evaluate_run

    print(json.dumps(evaluate_run(opened)))


if __name__ == "__main__":
    cli.run(evaluate, lambda _: f"{__doc__}\n{cli.format_settings_table(EvaluateOptions())}")
