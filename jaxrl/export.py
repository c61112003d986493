"""Exports a trained policy as one file that runs without jaxrl, and prints its path.

usage: python -m jaxrl.export DIR [SETTING=VALUE ...]
"""

from jaxrl.runner import cli
from jaxrl.runner.inference import opening
from jaxrl.runner.storage import outputs
from jaxrl.settings.commands import ExportOptions
from jaxrl.settings.errors import UserError


def export(arguments: list[str]) -> None:
    opened = opening.open_run_from_arguments(arguments, ExportOptions)
    options = opened.options
    path = outputs.choose_output_path(
        options.file, opened.run.path / "policy.jaxexport", [".jaxexport", ".onnx"]
    )
    is_onnx, sample = path.suffix.lower() == ".onnx", options.actions == "sample"
    if is_onnx and sample:
        raise UserError("An .onnx file holds the greedy policy: actions=sample needs a .jaxexport.")

    # Imported after validation, since it imports JAX.
    from jaxrl.runner.inference.loading import load_policy_and_spec

    policy, _ = load_policy_and_spec(opened)
    if is_onnx:
        outputs.write(path, policy.to_onnx(options.masks))
    else:
        outputs.write(path, bytes(policy.export(sample, options.masks).serialize()))
    print(path)


if __name__ == "__main__":
    cli.run(export, lambda _: f"{__doc__}\n{cli.format_settings_table(ExportOptions())}")
