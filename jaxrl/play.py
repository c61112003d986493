"""Renders one episode of a trained policy, and prints the video's path. It needs no display.

usage: python -m jaxrl.play DIR [SETTING=VALUE ...]
"""

from jaxrl.runner import cli
from jaxrl.runner.inference import opening
from jaxrl.runner.storage import outputs
from jaxrl.settings.commands import PlayOptions
from jaxrl.viz import clips


def play(arguments: list[str]) -> None:
    opened = opening.open_run_from_arguments(arguments, PlayOptions)
    path = outputs.choose_output_path(
        opened.options.file, opened.run.path / "play.gif", clips.SUFFIXES
    )
    clips.check_encoder(path.suffix)

    # Imported after validation, since it imports JAX.
    from jaxrl.runner.inference.rendering import render_episode

    outputs.write(path, render_episode(opened, path.suffix).encode(path.suffix))
    print(path)


if __name__ == "__main__":
    cli.run(play, lambda _: f"{__doc__}\n{cli.format_settings_table(PlayOptions())}")
