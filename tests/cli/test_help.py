import os
import pkgutil
import re
import shlex
import subprocess
import sys
from importlib import import_module

import pytest

from segeval import commands
from segeval.options.schema import declarations

MODULES = [module.name for module in pkgutil.iter_modules(commands.__path__)]


@pytest.mark.parametrize("module", MODULES)
def test_help_has_examples_with_real_options_and_no_python_types(module, cli):
    command = import_module(f"{commands.__name__}.{module}").command
    shown = cli(module.replace("_", "-"), "--help").stdout
    flags = {flag for option in declarations(command.options) for flag in (option.flag, option.about.short)}
    assert "str>" not in shown and "str]>" not in shown
    for example in command.examples:
        assert example in shown
        assert {word for word in shlex.split(example) if word.startswith("-")} <= flags


@pytest.mark.parametrize("name", commands.subcommand_names())
def test_short_help_fits_a_screen_and_long_help_has_every_option(name, cli, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    command, short, long = commands.find_subcommand(name), cli(name, "-h").stdout, cli(name, "--help").stdout
    options = {option.name: option.flag for option in declarations(command.options)}
    assert len(short.splitlines()) <= 45
    assert all(options[common] in short for common in command.common_options.split())
    assert all(flag in long for flag in options.values())


def test_main_help_groups_every_command_with_evaluate_first(cli):
    listed = re.findall(r"^  ([a-z-]+)  +[A-Z]", cli("--help").stdout, re.MULTILINE)
    listed = [name for name in listed if not name.startswith("-")]
    assert listed[0] == "evaluate" and sorted(listed) == sorted(commands.subcommand_names())


@pytest.mark.parametrize("option", ["--confusion", "--lesion-distances"])
def test_raters_refuses_the_tables_that_only_evaluate_writes(option, cli, tmp_path):
    done = cli("raters", "a", "b", "-o", tmp_path, option)
    assert done.status == 2 and f"No such option: {option}" in done.stderr


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("eva", ["evaluate"]),
        ("evaluate --thr", ["--threshold"]),
        ("evaluate --protocol isl", ["isles2022", "isles2024"]),
        ("evaluate -r sam", []),  # so that bash offers file names
    ],
)
def test_bash_completion(typed, offered):
    words = {"COMP_WORDS": f"segeval {typed}", "COMP_CWORD": str(len(typed.split()))}
    environment = os.environ | words | {"_SEGEVAL_COMPLETE": "complete_bash"}
    done = subprocess.run(
        [sys.executable, "-m", "segeval"], env=environment, capture_output=True, text=True, check=True
    )
    assert done.stdout.split() == offered
