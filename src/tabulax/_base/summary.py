"""A few lines about an object, as text or as HTML. Users' text stays text in both."""

import html
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

MAX_NAMES, MAX_ATTRS, WIDTH = 4, 30, 40


class SummaryLine(NamedTuple):
    role: str
    name: str
    size: str = ""
    range: str = ""
    unit: str = ""
    options: str = ""


@dataclass
class Summary:
    title: str
    lines: list[SummaryLine] = field(default_factory=list)
    attrs: dict[str, Any] = field(default_factory=dict)
    advice: str = ""

    def as_text(self) -> str:
        widths = [max(map(len, cells)) for cells in zip(*self.lines, strict=True)]
        lines = [
            "".join(f"  {cell:{width}}" for cell, width in zip(line, widths, strict=True) if width)
            for line in self.lines
        ]
        if self.attrs:
            lines.append(f"  {'attrs':{widths[0]}}  {some(list(self.attrs), 2 * MAX_NAMES)}")
        lines += textwrap.wrap(self.advice, 96, initial_indent="  ", subsequent_indent="  ")
        return "\n".join([self.title, *map(str.rstrip, lines)])

    def as_html(self) -> str:
        rows = [_row(SummaryLine("", *SummaryLine._fields[1:]), "th"), *map(_row, self.lines)]
        parts = [f"<b>{html.escape(self.title)}</b>", f"<table>{''.join(rows)}</table>"]
        if self.advice:
            parts.append(f"<p>{html.escape(self.advice)}</p>")
        if self.attrs:
            items = list(self.attrs.items())
            rows = [_row([short(key), short(value, 200)]) for key, value in items[:MAX_ATTRS]]
            if len(items) > MAX_ATTRS:
                rows.append(_row([f"and {len(items) - MAX_ATTRS:,} more", ""]))
            heading = f"<summary>attrs ({len(items):,})</summary>"
            parts.append(f"<details>{heading}<table>{''.join(rows)}</table></details>")
        # These classes keep MathJax from taking a dollar sign in a file for a formula.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _row(cells: Sequence[str], tag: str = "td") -> str:
    start = f'<{tag} style="text-align:left;padding:2px 10px">'
    return "<tr>" + "".join(f"{start}{html.escape(cell)}</{tag}>" for cell in cells) + "</tr>"


def some(names: Sequence[Any], limit: int) -> str:
    shown = [short(name, WIDTH // 2) for name in names[:limit]]
    if len(names) > limit:
        shown.append("...")
    return ", ".join(shown)


def short(value: Any, width: int = WIDTH) -> str:
    """Make one short line. Control characters are escaped, since a terminal would obey them."""
    text = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(value)[: width + 1])
    return text if len(text) <= width else text[: width - 3] + "..."
