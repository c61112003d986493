"""Plots the learning curves of all runs in the directories, and prints the image's path.

usage: python -m jaxrl.plot DIR... [SETTING=VALUE ...]

Runs that differ only in their seeds make one curve: their interquartile mean, with a 95% bootstrap
interval. Each task has a panel for each metric.
"""

from pathlib import Path

from jaxrl.runner import cli
from jaxrl.runner.configuration.arguments import parse_arguments
from jaxrl.runner.reporting import plotting
from jaxrl.runner.storage import outputs
from jaxrl.settings.commands import PlotOptions
from jaxrl.settings.fields import build


def plot(arguments: list[str]) -> None:
    directories, values = parse_arguments(arguments, plotting.LIST_KEYS)
    path = outputs.choose_output_path(
        build(PlotOptions, values).file, Path("curves.png"), plotting.SUFFIXES
    )
    plotting.plot(*directories, **values | {"file": path})
    print(path)


if __name__ == "__main__":
    cli.run(plot, lambda _: f"{__doc__}\n{cli.format_settings_table(PlotOptions())}")
