"""The `fadebreaker` program: `cli.main`, with interpreter settings for a faster start and exit."""

import atexit
import gc
import os

from fadebreaker.cli import main
from fadebreaker.common.lazy_imports import defer_imports


def run_program() -> int:
    exit_status = None

    # Registered first, so it runs after every other exit handler, in place of freeing each module.
    @atexit.register
    def exit_immediately() -> None:
        if exit_status == 0:
            os._exit(0)

    # Orders hold no cycles, and collecting among millions of them would dominate a large replay.
    gc.set_threshold(200_000)
    with defer_imports():
        exit_status = main()  # flushes its output if it succeeds
    return exit_status


if __name__ == "__main__":
    raise SystemExit(run_program())
