"""The command line: its entry point, and the mapping from exceptions to exit statuses."""

import io
import os
import sys
from collections.abc import Sequence

from fadebreaker.common.errors import FadebreakerError, InvalidInputError
lazy from fadebreaker.cli.app import run_command


def main(argv: Sequence[str] | None = None) -> int:
    try:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        run_command(sys.argv[1:] if argv is None else argv)
        print(end="", flush=True)
    except FadebreakerError as error:
        print(f"fadebreaker: {error}", file=sys.stderr)
        return 2 if isinstance(error, InvalidInputError) else 1
    except MemoryError:
        print(
            "fadebreaker: out of memory; an order file needs about 0.5 GiB per million rows", file=sys.stderr
        )
        return 1
    except KeyboardInterrupt:
        return 130
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or Python fails again as it flushes on exit
        if not isinstance(error, BrokenPipeError):  # as in `fadebreaker log | head`
            print(f"fadebreaker: {error}", file=sys.stderr)
            return 1
    return 0
