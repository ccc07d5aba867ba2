"""Printing. Names and messages come from the cluster's users, so none may act as markup or a control code."""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import asdict

import yaml
from rich.console import Console
from rich.text import Text

from gpugate.cli.options import Format

Cell = str | int | Text

# Control characters, lone surrogates, and the marks that reorder or break a line.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")

console = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
errors = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)


def safe(words: object) -> str:
    return _UNSAFE.sub(lambda match: " " if match[0] in "\r\n\t" else ascii(match[0])[1:-1], str(words))


def text(words: object, style: str = "") -> Text:
    return Text(safe(words), style)


def show(lines: Iterable[Text]) -> None:
    for line in lines:
        console.print(line)


def note(words: str) -> None:
    """On stderr, so that piped output stays clean."""
    errors.print(text(f"note: {words}", "yellow"))


def is_data(output: Format | None) -> bool:
    return output in (Format.JSON, Format.YAML)


def show_data(data: object, output: Format | None) -> None:
    """Takes dataclasses too. Unlike orjson, `json` escapes every control character and has no largest number."""
    encoded = json.dumps(data, indent=2, default=asdict) + "\n"
    if output is Format.YAML:
        encoded = yaml.dump(json.loads(encoded), Dumper=yaml.CSafeDumper, sort_keys=False)
    print(encoded, end="", flush=True)


def columns(header: Sequence[str], rows: Iterable[Sequence[Cell]]) -> list[Text]:
    """A table as kubectl prints one: never cut to the terminal's width, and quick at thousands of rows."""
    table = [[text(title, "bold") for title in header]]
    table += [[cell if isinstance(cell, Text) else text(cell) for cell in row] for row in rows]
    widths = [max(cell.cell_len for cell in column) for column in zip(*table, strict=True)]
    lines = []
    for row in table:
        line = Text()
        for cell, width in zip(row, widths, strict=True):
            line.append(cell).append(" " * (width - cell.cell_len + 2))
        line.rstrip()
        lines.append(line)
    return lines
