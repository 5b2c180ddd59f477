"""The command line: its entry point, and the mapping from exceptions to exit statuses."""

import io
import sys
from collections.abc import Sequence

from fadebreaker.common.errors import FadebreakerError, InvalidInputError
lazy from fadebreaker.cli.app import run_command
lazy from fadebreaker.cli.console import discard_output, print_to_stderr


def main(argv: Sequence[str] | None = None) -> int:
    try:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        run_command(sys.argv[1:] if argv is None else argv)
        print(end="", flush=True)
    except FadebreakerError as error:
        print_to_stderr(f"fadebreaker: {error}")
        return 2 if isinstance(error, InvalidInputError) else 1
    except MemoryError:
        print_to_stderr("fadebreaker: out of memory; an order file needs about 0.5 GiB per million rows")
        return 1
    except KeyboardInterrupt:
        return 130
    except OSError as error:
        discard_output(sys.__stdout__ or sys.stdout)
        if not isinstance(error, BrokenPipeError):  # as in `fadebreaker log | head`
            print_to_stderr(f"fadebreaker: {error}")
            return 1
    return 0
