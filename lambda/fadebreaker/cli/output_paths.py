"""Validates the paths of the files that `backtest` and `report` write."""

from collections.abc import Iterable
from pathlib import Path

from fadebreaker.common.errors import InvalidInputError


def validate_output_path(option: str, path: Path, input_paths: Iterable[Path | None]) -> None:
    """Reject a path that cannot be written before any work is done, and one that names an input."""
    try:
        if str(path) == "-" or path.is_dir() or not path.parent.is_dir():
            raise InvalidInputError(f"{path}: {option} needs the name of a file in a directory that exists")
        if path.exists() and any(other and other.exists() and path.samefile(other) for other in input_paths):
            raise InvalidInputError(f"{path}: is an input, and {option} would overwrite it")
    except OSError as error:
        raise InvalidInputError(f"{path}: {error.strerror}") from None
