"""Copies standard input, pipes and S3 objects to temporary files, so that every input can be read twice."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import BinaryIO
lazy from tempfile import TemporaryDirectory

lazy from botocore.session import Session

from fadebreaker.adapters.formats.input_files import InputFile, check_byte_count, select_nonempty_files
from fadebreaker.adapters.formats.input_paths import S3_SCHEME, STANDARD_INPUT, InputPath, parse_partitions
from fadebreaker.common.errors import InvalidInputError
from fadebreaker.common.redaction import escape_control_characters
lazy from fadebreaker.adapters.formats.s3_objects import download_objects

type SessionFactory = Callable[[], Session]

_COPY_BYTES = 2**20


@contextmanager
def stage_files(
    paths: Iterable[InputPath], create_session: SessionFactory | None = None
) -> Iterator[list[InputFile]]:
    """Yield the files that have content, or the first file if none has. They are within the size limits."""
    with ExitStack() as exit_stack:
        files: list[InputFile] = []
        s3_urls: list[str] = []
        for path in map(str, paths):
            name = "standard input" if path == STANDARD_INPUT else escape_control_characters(path)
            try:
                if path.startswith(S3_SCHEME):
                    s3_urls.append(path)
                elif path == STANDARD_INPUT:
                    files.append(_copy_stream(name, _get_standard_input(), exit_stack))
                elif Path(path).is_file():
                    # A partition directory can be a symbolic link, or contain the working directory.
                    partitions = parse_partitions(str(Path(path).resolve())) | parse_partitions(path)
                    files.append(InputFile(name, Path(path), partitions))
                else:
                    with Path(path).open("rb") as stream:
                        files.append(_copy_stream(name, stream, exit_stack))
            except OSError as error:
                raise InvalidInputError(f"{name}: {error.strerror}") from None
        if s3_urls:
            files += download_objects(s3_urls, _create_temporary_directory(exit_stack), create_session)
        yield select_nonempty_files(files) or files[:1]


def _get_standard_input() -> BinaryIO:
    if sys.stdin is None or sys.stdin.isatty():
        raise InvalidInputError("standard input is not a pipe or a file; redirect one to it, or give a path")
    return sys.stdin.buffer


def _create_temporary_directory(exit_stack: ExitStack) -> Path:
    return Path(exit_stack.enter_context(TemporaryDirectory(prefix="fadebreaker-")))


def _copy_stream(name: str, stream: BinaryIO, exit_stack: ExitStack) -> InputFile:
    path = _create_temporary_directory(exit_stack) / "input"
    with path.open("wb") as file:
        for block in iter(partial(stream.read, _COPY_BYTES), b""):
            check_byte_count(name, file.tell() + len(block))
            file.write(block)
    return InputFile(name, path)
