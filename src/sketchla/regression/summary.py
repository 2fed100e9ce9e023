"""A regression's summary, as text and as HTML."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sketchla.tables.wording import aligned, printable, quoted

#: More coefficients than this would push the rest of a summary off the screen.
MOST_ROWS = 60
#: A longer list of names in a sentence is cut short.
_MOST_NAMES = 8
_TITLES = {"standard_error": "standard error", "lower": "2.5%", "upper": "97.5%"}
_FORMATS = {"t": ".2f", "z": ".2f", "p": ".2g"}
#: From here on a ratio to the standard error is only large.
_HUGE_RATIO = 1e6


def listed(names: Sequence[str]) -> str:
    """Quote some names for a sentence."""
    more = len(names) - _MOST_NAMES
    return ", ".join(map(quoted, names[:_MOST_NAMES])) + (f" and {more:,} more" if more > 0 else "")


def _cell(column: str, value: Any) -> str:
    if isinstance(value, str):
        return printable(value)
    if value != value:
        return "n/a"
    if column == "p" and value == 0:
        return "<1e-300"
    is_huge = column in _FORMATS and abs(value) >= _HUGE_RATIO
    return format(value + 0, ".1e" if is_huge else _FORMATS.get(column, ".6g"))


@dataclass(frozen=True)
class Summary:
    """A title, a table of coefficients, named facts, and notes. Any text may be a user's."""

    title: str
    columns: Mapping[str, Any]
    facts: Mapping[str, str]
    notes: Sequence[str]

    def _parts(self, most_rows: int | None) -> tuple[list[list[str]], list[list[str]], list[str]]:
        """Return the cells of the table and of the facts, and the notes."""
        shown = [
            [_cell(name, v) for v in values[:most_rows]] for name, values in self.columns.items()
        ]
        rows = [list(row) for row in zip(*shown, strict=True)]
        table = [[_TITLES.get(name, name) for name in self.columns], *rows] if rows else []
        notes = list(map(printable, self.notes))
        if hidden := len(self.columns["name"]) - len(rows):
            notes.insert(0, f"{hidden:,} more coefficients are in table().")
        return table, [[name, printable(text)] for name, text in self.facts.items()], notes

    def text(self, most_rows: int | None = MOST_ROWS) -> str:
        """Return lines for a terminal."""
        table, facts, notes = self._parts(most_rows)
        is_text = [name == "name" for name in self.columns]
        blocks = [printable(self.title)], aligned(table, is_text), aligned(facts, [True] * 2), notes
        return "\n\n".join("\n".join(lines) for lines in blocks if lines)

    def html(self) -> str:
        """Return a fragment for a notebook."""
        from html import escape

        def row(cells: list[str], tag: str, left: int) -> str:
            sides = ["left"] * left + ["right"] * (len(cells) - left)
            pairs = zip(sides, map(escape, cells), strict=True)
            inner = (f'<{tag} style="text-align: {side}">{text}</{tag}>' for side, text in pairs)
            return f"<tr>{''.join(inner)}</tr>"

        table, facts, notes = self._parts(MOST_ROWS)
        # The classes keep MathJax 2 and 3 from taking a name with dollar signs for TeX.
        lines = ['<div class="tex2jax_ignore mathjax_ignore">']
        lines.append(f"<p><strong>{escape(printable(self.title))}</strong></p>")
        if table:
            lines += ["<table>", f"<thead>{row(table[0], 'th', 1)}</thead>", "<tbody>"]
            lines += [*(row(cells, "td", 1) for cells in table[1:]), "</tbody></table>"]
        lines += ["<table><tbody>", *(row(cells, "td", 2) for cells in facts), "</tbody></table>"]
        return "\n".join([*lines, *(f"<p>{escape(note)}</p>" for note in notes), "</div>"])
