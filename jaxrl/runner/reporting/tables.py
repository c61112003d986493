"""Formats a comparison as Markdown, CSV or LaTeX. Labels and paths are escaped in each."""

import csv
import io
import math
import re
from collections.abc import Callable

from jaxrl.runner.reporting.comparison import AGGREGATE, Cell, Comparison

FORMATS = {".md": "markdown", ".csv": "csv", ".tex": "latex"}  # The first is the default.
_SIGNIFICANT_DIGITS = 4
# An underscore between two letters or digits is literal in CommonMark.
_MARKDOWN_SYNTAX = re.compile(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])")
_LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    # After a row's \\, these would start its argument.
    | {character: f"{{{character}}}" for character in "[]*"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
    }
)


def format_table(comparison: Comparison, table_format: str, transpose: bool = False) -> str:
    """With `transpose`, the rows are tasks. CSV always has a row for each cell."""
    if table_format == "csv":
        return _format_csv(comparison)
    return (_format_latex if table_format == "latex" else _format_markdown)(comparison, transpose)


def replace_unprintable(text: str) -> str:
    """Replaces line breaks, other control characters and undecodable bytes by spaces."""
    return "".join(character if character.isprintable() else " " for character in text)


def _format_markdown(comparison: Comparison, transpose: bool) -> str:
    header, *rows = _build_rows(comparison, transpose, _escape_markdown, "{}")
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    lines = [
        f"| {' | '.join(map(str.ljust, row, widths))} |"
        for row in (header, ["-" * width for width in widths], *rows)
    ]
    notes = [f"- {_escape_markdown(note)}" for note in comparison.notes]
    return "\n".join([*lines, "", _escape_markdown(comparison.caption), "", *notes]).rstrip()


def _format_latex(comparison: Comparison, transpose: bool) -> str:
    cells = _build_rows(comparison, transpose, _escape_latex, "${}$")
    header, *rows = (" & ".join(row) + r" \\" for row in cells)
    lines = [
        r"\begin{table}",
        r"\centering",
        rf"\caption{{{_escape_latex(comparison.caption)}}}",
        rf"\begin{{tabular}}{{l{'r' * (len(cells[0]) - 1)}}}",
        *(r"\toprule", header, r"\midrule", *rows, r"\bottomrule"),
        r"\end{tabular}",
        r"\end{table}",
        *(f"% {_escape_latex(note)}" for note in comparison.notes),
    ]
    return "\n".join(lines)


def _format_csv(comparison: Comparison) -> str:
    file = io.StringIO()
    writer = csv.writer(file, lineterminator="\n", quoting=csv.QUOTE_STRINGS)
    writer.writerow(["algorithm", "task", "metric", *Cell._fields, "normalization"])
    for label in comparison.labels:
        for task in comparison.tasks:
            cell = comparison.cells.get((label, task), Cell(None, None, None, 0, 0, None))
            description = comparison.aggregate_description if task == AGGREGATE else None
            row = label, task, comparison.metric, *cell, description
            writer.writerow(_escape_formula(x) if isinstance(x, str) else x for x in row)
    return file.getvalue().removesuffix("\n")


def _build_rows(
    comparison: Comparison, transpose: bool, escape: Callable[[str], str], number_template: str
) -> list[list[str]]:
    rows = [["Task" if transpose else "Algorithm", *map(escape, comparison.tasks)]]
    for label in comparison.labels:
        cells = (comparison.cells.get((label, task)) for task in comparison.tasks)
        rows.append([escape(label), *(_format_cell(cell, number_template) for cell in cells)])
    return list(map(list, zip(*rows, strict=True))) if transpose else rows


def _format_cell(cell: Cell | None, number_template: str) -> str:
    if cell is None:
        return "n/a"
    total = f" of {cell.run_count + cell.excluded_count}" if cell.excluded_count else ""
    count = f"(n={cell.run_count}{total})"
    if cell.iqm is None:
        return f"n/a {count}"
    numbers = [x for x in (cell.iqm, cell.low, cell.high) if x is not None]
    magnitude = max(map(abs, numbers)) or 1
    decimals = max(0, _SIGNIFICANT_DIGITS - 1 - math.floor(math.log10(magnitude)))
    iqm, *bounds = (f"{number:z.{decimals}f}" for number in numbers)
    parts = [iqm, f"[{', '.join(bounds)}]"] if bounds else [iqm]
    return " ".join([*map(number_template.format, parts), count])


def _escape_markdown(text: str) -> str:
    return _MARKDOWN_SYNTAX.sub(r"\\\g<0>", replace_unprintable(text))


def _escape_latex(text: str) -> str:
    escaped = replace_unprintable(text).translate(_LATEX_ESCAPES)
    return re.sub(r"([-',])(?=\1)", r"\1{}", escaped)  # Such pairs would become ligatures.


def _escape_formula(text: str) -> str:
    """Prefixes an apostrophe to text that a spreadsheet would evaluate."""
    text = replace_unprintable(text)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
