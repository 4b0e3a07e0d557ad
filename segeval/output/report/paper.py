"""Tables and text for a manuscript, as Markdown and LaTeX. A user's names stay text in both."""

import re
from collections.abc import Iterable, Mapping

from segeval.output.console import printable
from segeval.output.report.content import Cell, Page, Sheet
from segeval.output.report.drawing import Drawn

_MARKDOWN_SPECIAL = re.compile(r"[\\`*_\[\]|$~^@&]")
_LATEX = str.maketrans(
    {letter: rf"\{letter}" for letter in "#$%&_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "≥": r"$\geq$", "≤": r"$\leq$", "\N{MINUS SIGN}": "$-$"}
    # In braces, so that neither a line's end nor a rule takes them as its option.
    | {letter: f"{{{letter}}}" for letter in "[]*"}
)
_MOST_ROWS_ON_A_PAGE = 40


def paper_files(page: Page, drawn: Mapping[str, Drawn]) -> dict[str, bytes]:
    """By name within paper/. A page without methods is of an unfinished result, which is not for print."""
    if not page.methods:
        return {}
    texts = {"methods.md": f"## Evaluation\n\n{markdown_text(page.methods)}\n"}
    captions = (f"**{it.name}**: {markdown_text(f'{it.title}. {it.caption}')}" for it in page.plots)
    texts["captions.md"] = "\n\n".join(("## Figure captions", *captions)) + "\n"
    for sheet in page.sheets:
        if sheet.name:
            texts |= {f"{sheet.name}.md": markdown_table(sheet), f"{sheet.name}.tex": latex_table(sheet)}
    files = {name: text.encode() for name, text in texts.items()}
    for name, picture in drawn.items():
        files |= {f"{name}.svg": picture.svg, f"{name}.png": picture.png}
    return files


def file_names(labels: Iterable[str]) -> dict[str, str]:
    """For each label, an ending for its files' names that is safe in any file system and in LaTeX."""
    plain = {label: re.sub(r"[^a-z0-9]+", "-", label.lower())[:40].strip("-") for label in labels}
    if len(plain) == 1:
        return dict.fromkeys(plain, "")
    if all(plain.values()) and len(set(plain.values())) == len(plain):
        return {label: f"-{name}" for label, name in plain.items()}
    return {label: f"-{number}-{name}".rstrip("-") for number, (label, name) in enumerate(plain.items(), 1)}


def markdown_text(text: str) -> str:
    return _MARKDOWN_SPECIAL.sub(r"\\\g<0>", printable(text)).replace("<", "&lt;")


def markdown_table(sheet: Sheet) -> str:
    rows = [[markdown_text(_joined(cell)) for cell in row] for row in (sheet.header, *sheet.rows)]
    rows.insert(1, ["---"] * len(sheet.header))
    lines = [f"**{markdown_text(sheet.title)}**", "", *(f"| {' | '.join(row)} |" for row in rows)]
    return "\n".join([*lines, "", markdown_text(sheet.note)]).rstrip() + "\n"


def latex_table(sheet: Sheet) -> str:
    def escaped(text: str) -> str:
        signed = re.sub(r"(?<![^\s(\[])-(?=\d)", "\N{MINUS SIGN}", printable(text))
        return re.sub(r"-(?=-)", "-{}", signed.translate(_LATEX))

    def line(cells: Iterable[str]) -> str:
        return " & ".join(map(escaped, cells)) + r" \\"

    columns = "l" * len(sheet.header)
    caption = rf"\caption{{{escaped(f'{sheet.title}. {sheet.note}'.strip())}}}"
    asides = [line(cell.aside for cell in sheet.header)] if any(cell.aside for cell in sheet.header) else []
    head = [r"\toprule", line(cell.text for cell in sheet.header), *asides, r"\midrule"]
    body = [*(line(map(_joined, row)) for row in sheet.rows), r"\bottomrule"]
    if len(sheet.rows) > _MOST_ROWS_ON_A_PAGE:
        packages = "booktabs,longtable"
        lines = [r"{\footnotesize", rf"\begin{{longtable}}{{{columns}}}", rf"{caption} \\"]
        lines += [*head, r"\endfirsthead", *head, r"\endhead", *body, r"\end{longtable}}"]
    else:
        packages = "booktabs,graphicx"
        shrunk = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"  # only if it is too wide
        lines = [r"\begin{table}", r"\centering\footnotesize", caption, shrunk, rf"\begin{{tabular}}{{{columns}}}"]
        lines += [*head, *body, r"\end{tabular}}", r"\end{table}"]
    needs = rf"% Needs \usepackage{{{packages}}}. Names in other scripts than Latin need XeLaTeX or LuaLaTeX."
    return "\n".join([needs, *lines]) + "\n"


def _joined(cell: Cell) -> str:
    return f"{cell.text} {cell.aside}".strip()
