"""The docs' ```sh and ```python blocks run as written, in order, page by page.

An ```output block is a part of what its page's commands print.
"""

import re
import shlex
import subprocess
from importlib.util import find_spec

import pytest

from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
# A line that begins with `segeval`, and has outside its quotes nothing that a shell would expand or redirect.
PLAIN_COMMAND = re.compile(r"""^(segeval (?:'[^'\n]*'|[\w ./,:=+-])*(?:#.*)?)$""", re.MULTILINE)


def name(page):
    return page.relative_to(ROOT).as_posix()


def blocks(page, *languages):
    """Pairs of a language and its code."""
    pattern = rf"^```({'|'.join(languages)})\n(.*?)^```"
    return re.findall(pattern, page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


def run_shell(script, cli):
    """Plain commands run in this process, which saves their imports. bash runs the lines between them."""
    printed = ""
    for part in PLAIN_COMMAND.split(script.replace("\\\n", "")):
        if PLAIN_COMMAND.fullmatch(part):
            done = cli(*shlex.split(part, comments=True)[1:])
            assert done.status == 0, f"{part}\n{done.stderr}"
            printed += done.stdout
        elif part.strip():
            done = subprocess.run(["bash", "-euc", part], capture_output=True, text=True, check=False)
            assert done.returncode == 0, f"{part}\n{done.stderr}"
            printed += done.stdout
    return printed


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "sh", "python")], ids=name)
def test_the_commands_run(page, workplace, cli, monkeypatch):
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "1")  # for so few cases, workers would only cost time
    variables, printed = {"__name__": "__main__"}, ""
    for language, code in blocks(page, "sh", "python"):
        if language == "sh":
            printed += run_shell(code, cli)
        elif "import torch" not in code or find_spec("torch"):  # PyTorch is too large to be a dependency of the tests
            exec(compile(code, name(page), "exec"), variables)
    for _, shown in blocks(page, "output"):
        assert shown.strip()
        assert shown in printed


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "text")], ids=name)
def test_commands_for_the_readers_own_files_have_real_options(page, cli):
    """They stand in ```text blocks, since the sample data lacks their files."""
    for _, text in blocks(page, "text"):
        for command in PLAIN_COMMAND.findall(text.replace("\\\n", "")):
            done = cli(*shlex.split(command, comments=True)[1:], "--help")
            assert done.status == 0, f"{command}\n{done.stderr}"
