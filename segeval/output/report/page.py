"""The page as one HTML file, which can ask nothing of the network."""

import hashlib
from base64 import b64encode
from collections.abc import Mapping
from importlib.resources import files

import jinja2

from segeval.output.console import printable
from segeval.output.report.cells import NONE
from segeval.output.report.content import Page
from segeval.output.report.overlays import LEGEND
from segeval.output.report.planes import COLOURS
from segeval.version import __version__

FIRST_ROWS = 25  # of the listing; these are there without JavaScript too


def page_html(page: Page, svgs: Mapping[str, bytes]) -> bytes:
    """`svgs` has each plot's picture by name."""
    templates = files(__package__) / "templates"
    style, script = ((templates / name).read_text("utf-8") for name in ("report.css", "report.js"))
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
    html = environment.get_template("report.html").render(
        page=page,
        panel_numbers={panel.label: number for number, panel in enumerate(page.panels)},
        svgs=svgs,
        legend=LEGEND,
        none_mark=NONE,
        first_rows=FIRST_ROWS,
        version=__version__,
        style=style,
        script=script,
        script_digest=_base64(hashlib.sha256(script.encode()).digest()),
    )
    return html.encode("utf-8", "backslashreplace")


def _base64(content: bytes) -> str:
    return b64encode(content).decode()
