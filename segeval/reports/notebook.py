"""A command's display tables as HTML for a notebook."""

from collections.abc import Iterable, Sequence
from html import escape

from segeval.reports.console import printable
from segeval.reports.display import Block, Cell, Sheet


def notebook_html(blocks: Iterable[Block]) -> str:
    parts = [_table(block) if isinstance(block, Sheet) else f"<p>{_text(block.text)}</p>" for block in blocks]
    # These classes keep a notebook from reading a name with dollar signs as a formula.
    return "\n".join(['<div class="tex2jax_ignore mathjax_ignore">', *parts, "</div>"])


def _table(sheet: Sheet) -> str:
    rows = "\n".join(_row(row, "td") for row in sheet.rows)
    head = f"<thead>{_row(sheet.header, 'th')}</thead>"
    note = f"<p><small>{_text(sheet.note)}</small></p>" if sheet.note else ""
    return f"<p><b>{_text(sheet.title)}</b></p>\n<table>{head}\n<tbody>{rows}</tbody></table>{note}"


def _row(cells: Sequence[Cell], tag: str) -> str:
    texts = (_text(cell.text) + (f" <small>{_text(cell.aside)}</small>" if cell.aside else "") for cell in cells)
    return "<tr>" + "".join(f'<{tag} style="text-align: left">{text}</{tag}>' for text in texts) + "</tr>"


def _text(text: str) -> str:
    return escape(printable(text))
