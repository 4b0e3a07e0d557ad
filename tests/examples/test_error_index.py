"""People search docs/reference/errors.md for the words of a message, so it must quote the real ones."""

import re

from tests.support import ROOT


def test_each_quoted_message_is_in_the_source():
    source = "\n".join(path.read_text(encoding="utf-8") for path in (ROOT / "segeval").rglob("*.py"))
    source = re.sub(r'"\n +f?"', "", source)  # a long message continues on the next line
    page = (ROOT / "docs/reference/errors.md").read_text(encoding="utf-8")
    messages = re.findall(r"^\| `([^`]+)` \|", page, re.MULTILINE)
    assert messages
    assert [message for message in messages if not all(part in source for part in message.split("…"))] == []
