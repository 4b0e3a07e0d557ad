import os
import shutil
import sys
from pathlib import Path

import pytest

from tests.support import ROOT


@pytest.fixture
def workplace(tmp_path, monkeypatch):
    """A user's folder, with the sample data and the examples in it and `segeval` on the PATH."""
    for name in ("sample_data", "docs/examples"):
        shutil.copytree(ROOT / name, tmp_path / name)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    for name in ("MAKEFLAGS", "MAKELEVEL", "REF", "PRED", "OUT"):
        monkeypatch.delenv(name, raising=False)
    return tmp_path
