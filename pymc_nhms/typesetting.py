"""A report as text for a terminal, and as HTML for a notebook."""

import math
import re
import shutil
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape

import pandas as pd

_NARROWEST, _WIDEST = 60, 100
_MOST_ROWS = 80
# Values in these columns get as many digits as their row's standard error makes meaningful.
_ESTIMATES = {"estimate", "mean", "median", "lower", "upper"}
#: Stands between equations that share a line.
SEPARATOR = ";  "
_BREAKS = re.compile(r" (?=[-+] \d)|(?<=; ) ")
_NO_BREAK = "\N{NO-BREAK SPACE}"


def number(value: float, error: float = math.nan) -> str:
    """Write a number with four significant digits, or with more if its ``error`` is that small."""
    digits = 4
    if 0 < error < abs(value) < math.inf:
        digits = min(max(digits, int(math.log10(abs(value)) - math.log10(error)) + 3), 12)
    if 10**digits <= abs(value) < 1e9:
        return f"{value:.0f}"
    return f"{value + 0.0:.{digits}g}"


@dataclass(frozen=True)
class Report:
    """Labelled ``lines`` of text, then ``equations``, then a ``table`` of numbers.

    The table's column ``note``, if it has one, becomes footnotes.
    """

    lines: Sequence[tuple[str, str]]
    equations: Sequence[str] = ()
    table: pd.DataFrame | None = None

    def text(self, width: int | None = None) -> str:
        """Return the report within ``width`` columns; by default the terminal's, up to 100."""
        width = width or min(max(shutil.get_terminal_size().columns, _NARROWEST), _WIDEST)
        margin = max((len(label) for label, _ in self.lines), default=0) + 2
        lines = [_wrap(f"{label:<{margin}}{text}", width, margin) for label, text in self.lines]
        equations = [_wrap_equation(equation, width) for equation in self.equations]
        rows, notes = self._cells()
        # The tests follow from the other columns, so they make room before any name is broken.
        for left_out in (), ("z",), ("z", "p_value"):
            grid = _grid(
                [
                    [c for c, key in zip(row, rows[0], strict=True) if key not in left_out]
                    for row in rows
                ],
                width,
            )
            if len(grid) == len(rows) and all(len(line) <= width for line in grid):
                break
        sections = lines, equations, grid, [_wrap(note, width, 4) for note in notes]
        return "\n\n".join("\n".join(section) for section in sections if section)

    def html(self) -> str:
        """Return the report as HTML, with all of its text escaped."""
        rows, notes = self._cells()
        parts = [f"<table>{''.join(_html_row(line, 'left') for line in self.lines)}</table>"]
        if self.equations:
            equations = escape("\n".join(self.equations))
            parts.append(f'<pre style="white-space:pre-wrap;margin:1em 0">{equations}</pre>')
        if rows:
            head, body = _html_row(rows[0], tag="th"), "".join(map(_html_row, rows[1:]))
            parts.append(f"<table><thead>{head}</thead><tbody>{body}</tbody></table>")
        parts += [f"<p>{escape(note)}</p>" for note in notes]
        # These classes keep MathJax from reading a name with dollar signs as mathematics.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'

    def _cells(self) -> tuple[list[list[str]], list[str]]:
        """Return the table as rows of text, the headings first, and its footnotes."""
        if self.table is None or self.table.empty:
            return [], []
        table = self.table.head(_MOST_ROWS)
        remarks = table.get("note", pd.Series("", table.index))
        marks = {note: f"({n})" for n, note in enumerate(remarks[remarks != ""].unique(), 1)}
        table = table.drop(columns="note", errors="ignore")
        rows = [["", *map(str, table.columns), *([""] if marks else [])]]
        for (name, row), remark in zip(table.iterrows(), remarks, strict=True):
            error = row.get("se", row.get("sd", math.nan))
            cells = [_cell(v, error if key in _ESTIMATES else math.nan) for key, v in row.items()]
            rows.append([str(name), *cells, *([marks.get(remark, "")] if marks else [])])
        notes = [f"{mark} {note}" for note, mark in marks.items()]
        if left_out := len(self.table) - len(table):
            notes.append(f"... and {left_out:,} more rows, which summary() returns.")
        return rows, notes


class Printable:
    """Prints as its :meth:`_report`, in a terminal and in a notebook."""

    def _report(self) -> Report:
        raise NotImplementedError

    def __repr__(self) -> str:
        return self._report().text()

    def _repr_html_(self) -> str:
        return self._report().html()


def _cell(value: object, error: float) -> str:
    if isinstance(value, float):
        return "" if math.isnan(value) else number(value, error)
    return str(value)


def _visible(text: str) -> str:
    """Spell out control characters, which a terminal would otherwise obey."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda found: repr(found[0])[1:-1], text)


def _wrap(text: str, width: int, indent: int) -> str:
    return textwrap.fill(
        _visible(text), width, subsequent_indent=" " * indent, break_on_hyphens=False
    )


def _wrap_equation(equation: str, width: int) -> str:
    """Break a long equation between its terms, and indent what follows to the right-hand side."""
    indent = min(equation.find(" = ") + 3, 24) if " = " in equation else 4
    indent = 0 if SEPARATOR in equation else indent
    terms = _BREAKS.split(equation)
    if max(map(len, terms)) + indent <= width:
        equation = " ".join(term.replace(" ", _NO_BREAK) for term in terms)
    return _wrap(equation, width, indent).replace(_NO_BREAK, " ").replace(" \n", "\n")


def _on_point(cells: Sequence[str]) -> list[str]:
    """Pad numbers so that their decimal points line up."""
    wholes = [len(re.split(r"[.e]", cell)[0]) for cell in cells]
    padded = [" " * (max(wholes) - whole) + cell for cell, whole in zip(cells, wholes, strict=True)]
    return [cell.ljust(max(map(len, padded))) for cell in padded]


def _grid(rows: list[list[str]], width: int) -> list[str]:
    if not rows:
        return []
    names, *columns = ([_visible(cell) for cell in column] for column in zip(*rows, strict=True))
    aligned = [[heading, *_on_point(cells)] for heading, *cells in columns]
    # Alignment and spacing are given up, in that order, before any name is broken.
    for chosen, gap in ((aligned, 2), (columns, 2), (columns, 1)):
        padded = [[cell.rjust(gap + max(map(len, own))) for cell in own] for own in chosen]
        numbers = ["".join(cells) for cells in zip(*padded, strict=True)]
        if max(map(len, names)) + len(numbers[0]) <= width:
            break
    room = min(max(map(len, names)), max(width - len(numbers[0]), 20))
    lines = []
    for name, values in zip(names, numbers, strict=True):
        *above, last = _wrap(name, room, 2).split("\n")
        lines += [*above, f"{last:<{room}}{values}".rstrip()]
    return lines


def _html_row(cells: Sequence[str], align: str = "right", tag: str = "td") -> str:
    name, *others = map(escape, cells)
    rest = "".join(f'<{tag} style="text-align:{align}">{cell}</{tag}>' for cell in others)
    return f'<tr><th style="text-align:left">{name}</th>{rest}</tr>'
