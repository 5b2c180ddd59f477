"""Terminal output. Standard output carries the result; notes and progress go to standard error."""

import io
import os
import sys
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager
from typing import TextIO
lazy from threading import Timer

lazy import msgspec
lazy from rich import progress as rich_progress
lazy from rich.console import Console

PROGRESS_DELAY_SECONDS = 2.0


def print_json(document: object) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    print(msgspec.json.format(msgspec.json.encode(document)).decode())


def print_to_stderr(text: str) -> None:
    """A note that cannot be written does not fail the command."""
    try:
        print(text, file=sys.stderr, flush=True)
    except OSError:
        discard_output(sys.stderr)


def discard_output(stream: TextIO) -> None:
    """Call after a failed write, or Python fails again as it flushes `stream` on exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


@contextmanager
def show_progress(description: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """On a terminal, show progress once the block has run for `PROGRESS_DELAY_SECONDS`.

    Yields a function that adds to the completed count. Print the result after the block, and do not nest.
    """
    if not sys.stderr.isatty():
        yield lambda count: None
        return
    completed_count = 0

    def add_completed(count: int) -> None:
        nonlocal completed_count
        completed_count += count

    def display_progress() -> None:
        columns = [rich_progress.SpinnerColumn(), rich_progress.TextColumn(description, markup=False)]
        if total is not None:
            columns += [rich_progress.BarColumn(), rich_progress.MofNCompleteColumn()]
        with rich_progress.Progress(
            *columns, console=Console(stderr=True), transient=True, redirect_stdout=False, auto_refresh=False
        ) as progress:
            task_id = progress.add_task("", total=total, completed=completed_count)
            while not timer.finished.wait(0.1):
                progress.update(task_id, completed=completed_count, refresh=True)

    timer = Timer(PROGRESS_DELAY_SECONDS, display_progress)
    timer.start()
    try:
        yield add_completed
    finally:
        timer.cancel()
        timer.join()


def track_progress[T](items: Iterable[T], description: str, total: int) -> Generator[T]:
    """Yield `items` under `show_progress`. If the consumer can raise, wrap this in `contextlib.closing`."""
    with show_progress(description, total) as add_completed:
        for item in items:
            yield item
            add_completed(1)
