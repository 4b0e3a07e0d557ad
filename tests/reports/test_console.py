import itertools

from segeval.reports import console


def test_a_log_gets_an_occasional_plain_line(capsys, monkeypatch):
    clock = itertools.count(step=10)  # seconds per case
    monkeypatch.setattr(console.time, "monotonic", lambda: next(clock))
    with console.progress(12, quiet=False) as advance:
        for _ in range(7):
            advance()
    assert capsys.readouterr().err == "3 of 12 cases done, about 1:30 left\n6 of 12 cases done, about 1:00 left\n"
