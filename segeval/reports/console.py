"""Tables on stdout; notes, errors and progress on stderr."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Protocol, TextIO

from segeval.errors import OutputError

_LOG_INTERVAL_S = 30.0
_REDRAW_INTERVAL_S = 0.1


def printable(text: str) -> str:
    """A user's text without control characters, which a terminal would obey."""
    if text.isprintable():
        return text
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def error(message: object) -> None:
    say(f"error: {message}")


def say(line: str) -> None:
    with suppress(OSError):  # a full or closed log must not end the run
        _write(printable(line), sys.stderr)


def show(text: str) -> None:
    """Print a table. A reader that has seen enough, such as `head`, is no failure."""
    try:
        _write(text, sys.stdout)
    except BrokenPipeError:
        pass
    except OSError as failure:
        raise OutputError("stdout", f"it cannot be written ({failure.strerror})", "Free some space") from None


def _write(text: str, stream: TextIO) -> None:
    try:
        print(text, file=stream, flush=True)
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())  # or Python fails again as it exits
        raise


class Advance(Protocol):
    def __call__(self, *, failed: bool = False) -> None: ...


@contextmanager
def progress(total: int, *, quiet: bool) -> Iterator[Advance]:
    """A function to call after each case. It draws a bar on a terminal, and an occasional line in a log."""
    if quiet or total < 2:
        yield lambda failed=False: None
    elif sys.stderr.isatty() and os.environ.get("TERM") != "dumb":
        yield from _bar(total)
    else:
        yield _counter(_LOG_INTERVAL_S, partial(_log_line, total), total=None)


def _counter(interval_s: float, show: Callable[[int, str, float], None], total: int | None) -> Advance:
    started = shown = time.monotonic()
    done = failures = 0

    def advance(*, failed: bool = False) -> None:
        nonlocal done, failures, shown
        done += 1
        failures += failed
        now = time.monotonic()
        if now - shown >= interval_s or done == total:
            shown = now
            show(done, f" ({failures:,} failed)" if failures else "", now - started)

    return advance


def _log_line(total: int, done: int, failures: str, elapsed_s: float) -> None:
    minutes, seconds = divmod(round(elapsed_s / done * (total - done)), 60)
    say(f"{done:,} of {total:,} cases done{failures}, about {minutes}:{seconds:02} left")


def _bar(total: int) -> Iterator[Advance]:
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

    columns = ("Scoring", BarColumn(), MofNCompleteColumn(), TimeRemainingColumn(), "left{task.description}")
    # No thread redraws it, since workers are forked while it runs.
    console = Console(stderr=True, soft_wrap=True)
    with Progress(*columns, console=console, auto_refresh=False, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("", total=total)

        def redraw(done: int, failures: str, _: float) -> None:
            bar.update(task, completed=done, description=failures, refresh=True)

        yield _counter(_REDRAW_INTERVAL_S, redraw, total)
