"""The docs' ```sh and ```python blocks run as written, in order, page by page."""

import re
import subprocess
import sys

import pytest

from tests.support import ROOT, run_process

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize(
    "page", [it for it in PAGES if blocks(it, "sh") or blocks(it, "python")], ids=lambda it: it.name
)
def test_the_commands_run(page, workplace):
    for command, language in ((["bash", "-e", "-c"], "sh"), ([sys.executable, "-c"], "python")):
        done = subprocess.run(
            [*command, "\n".join(blocks(page, language))], capture_output=True, text=True, check=False
        )
        assert done.returncode == 0, done.stderr


def test_the_readme_shows_the_real_table(workplace):
    printed = run_process("evaluate", "-r", "sample_data/ref", "-p", "sample_data/pred", "-o", "out").stdout
    assert printed in blocks(PAGES[0], "text")


@pytest.mark.parametrize("page", PAGES, ids=lambda it: it.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
