"""Prints a table of the final scores of all runs in the directories, by algorithm and task.

usage: python -m jaxrl.compare DIR... [SETTING=VALUE ...]

Runs that differ only in their seeds make one cell: their interquartile mean (IQM), with a 95%
bootstrap interval. With several tasks, the aggregate is the IQM of the normalised scores, with a
stratified bootstrap interval. Unfinished and diverged runs are excluded, and listed.
"""

import sys

from jaxrl.runner import cli
from jaxrl.runner.configuration.arguments import parse_arguments
from jaxrl.runner.reporting import comparison, tables
from jaxrl.runner.storage import outputs
from jaxrl.settings.commands import CompareOptions
from jaxrl.settings.fields import build


def compare(arguments: list[str]) -> None:
    directories, values = parse_arguments(arguments, ("labels", "env"))
    options = build(CompareOptions, values)
    suffixes = [suffix for suffix, name in tables.FORMATS.items() if options.format in (None, name)]
    path = outputs.check(options.file, suffixes) if options.file else None
    table_format = tables.FORMATS[path.suffix.lower() if path else suffixes[0]]
    result = comparison.compare_runs(directories, options)
    text = tables.format_table(result, table_format, transpose=options.rows == "tasks")
    if path:
        outputs.write(path, f"{text}\n".encode())
    print(path or text)
    if path or table_format != "markdown":  # Otherwise the notes are already on the screen.
        for note in result.notes:
            print(f"note: {tables.replace_unprintable(note)}", file=sys.stderr)


if __name__ == "__main__":
    cli.run(compare, lambda _: f"{__doc__}\n{cli.format_settings_table(CompareOptions())}")
