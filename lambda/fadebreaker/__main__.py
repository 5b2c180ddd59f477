"""The `fadebreaker` program: `cli.main`, with the settings that affect the whole process."""

import gc
import os
import sys

lazy from stamina.instrumentation import set_on_retry_hooks

lazy from fadebreaker.cli import main


def run_program() -> int:
    # Orders hold no cycles, and collecting among millions of them would dominate a large replay.
    gc.set_threshold(200_000)
    set_on_retry_hooks([])  # a retry is routine, so it is not logged
    _reopen_closed_streams()
    exit_status = main()
    gc.freeze()  # the interpreter's exit then skips a collection of every module
    return exit_status


def _reopen_closed_streams() -> None:
    """Python sets a closed standard stream to None. Opened in this order, each gets its usual descriptor."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode, errors="backslashreplace"))  # noqa: PTH123, SIM115


if __name__ == "__main__":
    raise SystemExit(run_program())
