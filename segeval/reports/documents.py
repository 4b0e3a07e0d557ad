"""A page as HTML, and its tables as Markdown and LaTeX. A user's names stay text in all of them."""

import hashlib
import re
from base64 import b64encode
from collections.abc import Callable, Iterable, Mapping
from importlib.resources import files
from itertools import groupby

import jinja2

from segeval.reports.console import printable
from segeval.reports.display import NONE, Cell, Listing, Page, Sheet, label_title
from segeval.reports.figures import Drawn
from segeval.reports.planes import COLOURS, LEGEND
from segeval.reports.terms import page_terms
from segeval.version import __version__

FIRST_ROWS = 25  # of the listing; these are there without JavaScript too
_STYLES = ("report.css", "viewer.css")
_SCRIPTS = ("address.js", "tables.js", "points.js", "scene.js", "pane.js", "viewer.js", "report.js")


def page_html(page: Page, drawn: Mapping[str, Drawn], template: str = "report.html", **context: object) -> bytes:
    """`drawn` has each plot's picture by name."""
    templates = files(__package__) / "templates"
    style, script = ("".join((templates / name).read_text("utf-8") for name in names) for names in (_STYLES, _SCRIPTS))
    style += "".join(f".swatch.{kind} {{ background: {colour}; }}\n" for kind, colour in COLOURS.items())
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"base64": _base64, "shown": printable}
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    html = environment.get_template(template).render(
        page=page,
        data=_script_data(page),
        terms=page_terms(page),
        label_titles={panel.label: label_title(panel.label or "", page.label_names) for panel in page.panels},
        overview_rows={label_title(panel.label or "", page.label_names): n for n, panel in enumerate(page.panels)},
        panel_numbers={panel.label: number for number, panel in enumerate(page.panels)},
        drawn=drawn,
        legend=LEGEND,
        none_mark=NONE,
        first_rows=FIRST_ROWS,
        version=__version__,
        style=style,
        script=script,
        script_digest=_base64(hashlib.sha256(script.encode()).digest()),
        **context,
    )
    return html.encode("utf-8", "backslashreplace")


def _script_data(page: Page) -> dict[str, object]:
    viewer = page.viewer and {
        "titles": list(map(printable, page.viewer.titles)),
        "cases": [(printable(name), case._asdict()) for name, case in page.viewer.cases.items()],
        "slicePlane": page.viewer.slice_plane,
        "isSideBySide": page.viewer.is_side_by_side,
        "colours": COLOURS,
    }
    return {
        "labels": [printable(panel.label or "") for panel in page.panels],
        "labelNames": [(label, printable(name)) for label, name in page.label_names.items()],
        "cases": _listing_data(page.listing),
        "lesions": page.lesions and _listing_data(page.lesions),
        "viewer": viewer,
    }


def _listing_data(listing: Listing) -> dict[str, object]:
    return {
        "title": listing.title,
        "header": list(map(printable, listing.header)),
        "rows": listing.rows,
        "textColumns": listing.text_columns,
        "hasLabels": listing.has_labels,
        "positionColumn": listing.position_column,
        "sliceColumn": listing.slice_column,
    }


def _base64(content: bytes) -> str:
    return b64encode(content).decode()


_MARKDOWN_SPECIAL = re.compile(r"[\\`*_\[\]|$~^@&]")
_LATEX = str.maketrans(
    {letter: rf"\{letter}" for letter in "#$%&_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "≥": r"$\geq$", "≤": r"$\leq$", "\N{MINUS SIGN}": "$-$"}
    | {"\N{PLUS-MINUS SIGN}": r"$\pm$", "\N{DAGGER}": r"$^\dagger$"}
    # In braces, so that neither a line's end nor a rule takes them as its option.
    | {letter: f"{{{letter}}}" for letter in "[]*"}
)
_MOST_ROWS_ON_A_PAGE = 40


def paper_files(page: Page, drawn: Mapping[str, Drawn]) -> dict[str, bytes]:
    """By name within paper/. A page without methods is of an unfinished result, which is not for print."""
    if not page.methods:
        return {}
    texts = {"methods.md": f"## Evaluation\n\n{markdown_text(page.methods)}\n"}
    captions = (f"**{plot.name}**: {markdown_text(f'{plot.title}. {plot.caption}')}" for plot in page.plots)
    texts["captions.md"] = "\n\n".join(("## Figure captions", *captions)) + "\n"
    for sheet in page.sheets:
        if sheet.name:
            texts |= {f"{sheet.name}.md": markdown_table(sheet), f"{sheet.name}.tex": latex_table(sheet)}
    files = {name: text.encode() for name, text in texts.items()}
    files |= {f"{sheet.name}.csv": sheet.numbers.to_csv() for sheet in page.sheets if sheet.name and sheet.numbers}
    for name, picture in drawn.items():
        files |= {f"{name}.svg": picture.svg, f"{name}.png": picture.png}
    return files


def markdown_text(text: str) -> str:
    return _MARKDOWN_SPECIAL.sub(r"\\\g<0>", printable(text)).replace("<", "&lt;")


def _marked_up(cell: Cell, escaped: Callable[[str], str], bold: str) -> str:
    return f"{bold % escaped(cell.text)} {escaped(cell.aside)}".strip() if cell.is_bold else escaped(str(cell))


def markdown_table(sheet: Sheet) -> str:
    rows = [[_marked_up(cell, markdown_text, "**%s**") for cell in row] for row in (sheet.header, *sheet.rows)]
    rows.insert(1, ["---"] * len(sheet.header))
    lines = [f"**{markdown_text(sheet.title)}**", "", *(f"| {' | '.join(row)} |" for row in rows)]
    return "\n".join([*lines, "", markdown_text(sheet.note)]).rstrip() + "\n"


def _spanning_line(headings: list[str]) -> str:
    """Each heading once, over a rule that shows its columns. The first column has none."""
    cells, rules, column = headings[:1], "", 2
    for heading, columns in groupby(headings[1:]):
        width = len(list(columns))
        cells.append(rf"\multicolumn{{{width}}}{{c}}{{{heading}}}")
        rules += rf"\cmidrule(lr){{{column}-{column + width - 1}}}"
        column += width
    return " & ".join(cells) + r" \\ " + rules


def latex_table(sheet: Sheet) -> str:
    def escaped(text: str) -> str:
        signed = re.sub(r"(?<![^\s(\[])-(?=\d)", "\N{MINUS SIGN}", printable(text))
        return re.sub(r"-(?=-)", "-{}", signed.translate(_LATEX))

    def line(cells: Iterable[str]) -> str:
        return " & ".join(map(escaped, cells)) + r" \\"

    columns = "l" * len(sheet.header)
    caption = rf"\caption{{{escaped(f'{sheet.title}. {sheet.note}'.strip())}}}"
    asides = [line(cell.aside for cell in sheet.header)] if any(cell.aside for cell in sheet.header) else []
    headings = [cell.text for cell in sheet.header]
    top = _spanning_line(list(map(escaped, headings))) if sheet.has_spans else line(headings)
    head = [r"\toprule", top, *asides, r"\midrule"]
    body = [" & ".join(_marked_up(cell, escaped, r"\textbf{%s}") for cell in row) + r" \\" for row in sheet.rows]
    body.append(r"\bottomrule")
    if len(sheet.rows) > _MOST_ROWS_ON_A_PAGE:
        packages = "booktabs,longtable"
        lines = [r"{\footnotesize", rf"\begin{{longtable}}{{{columns}}}", rf"{caption} \\"]
        lines += [*head, r"\endfirsthead", *head, r"\endhead", *body, r"\end{longtable}}"]
    else:
        packages = "booktabs,graphicx"
        shrunk = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"  # only if it is too wide
        gap = r"\setlength{\belowcaptionskip}{6pt}"  # the standard classes expect a caption below its table
        lines = [r"\begin{table}", r"\centering\footnotesize", gap, caption, shrunk, rf"\begin{{tabular}}{{{columns}}}"]
        lines += [*head, *body, r"\end{tabular}}", r"\end{table}"]
    needs = rf"% Needs \usepackage{{{packages}}}. Names in other scripts than Latin need XeLaTeX or LuaLaTeX."
    return "\n".join([needs, *lines]) + "\n"
