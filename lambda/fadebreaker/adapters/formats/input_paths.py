"""Selects the files of one input, by the same rules on disk and in S3."""

import glob
import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from fadebreaker.common.errors import InvalidInputError
from fadebreaker.common.redaction import escape_control_characters

# A `Path` would drop the slashes that are significant in an S3 URL.
type InputPath = Path | str

STANDARD_INPUT = "-"
S3_SCHEME = "s3://"
MAX_MANIFEST_BYTES = 32 * 2**20
# A table's log says which of its data files are current, and which rows are deleted.
TABLE_LOG_DIRECTORIES = ("_delta_log", ".hoodie", "metadata")
_TABLE_LOG = re.compile(
    r"(?P<table>.*/|)(?:(?P<delta>_delta_log/)|(?P<hudi>\.hoodie/)|(?P<iceberg>metadata/[^/]*\.metadata\.json))"
)
_TABLE_FORMATS = frozendict(delta="a Delta Lake", hudi="a Hudi", iceberg="an Iceberg")

_MANIFEST_NAME = re.compile(r"(?!\.).*manifest(-files)?(\.json|\.csv)?", re.IGNORECASE)
# An entry as Athena, Redshift and DynamoDB write it.
_MANIFEST_ENTRY = re.compile(r'(?:^(?=s3://)|"(?:url|dataFileS3Key)"\s*:\s*")([^"\r\n]+)', re.MULTILINE)
_COMPRESSION_SUFFIX = re.compile(r"\.(gz|zstd?|bz2)$")
# Hidden files, and the markers, manifests and lock files that exporters and desktops write beside the data.
_AUXILIARY_NAME = re.compile(
    r"\..*|~\$.*|_success|_(common_)?metadata|_(started|committed)(_.*)?|.*\.(metadata|crc)|.*_\$folder\$"
    r"|.*manifest(-files|-summary)?(\.json|\.csv|\.md5|\.checksum)?|thumbs\.db|desktop\.ini",
    re.IGNORECASE,
)
_WORK_DIRECTORY = re.compile(r"\..*|_[^=]*")  # as in Hadoop, which excepts partitions
_KNOWN_WORK_DIRECTORIES = frozenset({"_temporary", "_spark_metadata", "__MACOSX"})
_PARTITION_DIRECTORY = re.compile(r"(?:^|(?<=/))([^/=]+)=([^/]*)/")
_SQLITE_SUFFIXES = ("", "-journal", "-wal", "-shm")


def is_local_path(path: InputPath) -> bool:
    return str(path) != STANDARD_INPUT and not str(path).startswith(S3_SCHEME)


def is_manifest(path: str) -> bool:
    return bool(_MANIFEST_NAME.fullmatch(path.rpartition("/")[2]))


def is_auxiliary_name(name: str) -> bool:
    return bool(_AUXILIARY_NAME.fullmatch(name))


def is_in_work_directory(relative_path: str) -> bool:
    return any(map(_WORK_DIRECTORY.fullmatch, relative_path.split("/")[:-1]))


def get_literal_prefix(pattern: str) -> str:
    return re.split(r"[*?\[]", pattern, maxsplit=1)[0]


def parse_partitions(path: str) -> dict[str, str]:
    """Return the columns in Hive partition directories, such as `chainid=1/`, which the files omit."""
    return {unquote(name): unquote(value) for name, value in _PARTITION_DIRECTORY.findall(path)}


def reject_table_logs(paths: Iterable[str]) -> None:
    for match in filter(None, map(_TABLE_LOG.match, paths)):
        table, table_format = match["table"].rstrip("/"), _TABLE_FORMATS[match.lastgroup or ""]
        raise InvalidInputError(
            f"{escape_control_characters(table)}: is {table_format} table, whose files can hold deleted or "
            "uncommitted rows; export the result of a query instead"
        )


def validate_manifest(manifest_path: str, content: bytes, paths: Collection[str]) -> None:
    """Require each file that the manifest lists to be in `paths`, though moved or decompressed."""
    directory = manifest_path[: manifest_path.rfind("/") + 1]
    data_paths = [
        _COMPRESSION_SUFFIX.sub("", path) for path in paths if not is_auxiliary_name(Path(path).name)
    ]
    present_paths = {path.removeprefix(directory) for path in data_paths if path.startswith(directory)} or {
        Path(path).name for path in data_paths
    }
    for entry in _MANIFEST_ENTRY.findall(content.decode(errors="replace").replace("\\/", "/")):
        parts = PurePosixPath(_COMPRESSION_SUFFIX.sub("", entry)).parts
        if present_paths.isdisjoint("/".join(parts[index:]) for index in range(len(parts))):
            raise InvalidInputError(
                escape_control_characters(f"{manifest_path}: lists {entry[-200:]}, which is not in the input")
            )


def expand_paths(paths: Sequence[InputPath], *, other_files: Iterable[Path | None] = ()) -> list[InputPath]:
    """Return each local file once, then standard input and the S3 URLs.

    Directories and patterns omit `other_files`, which are the command's other arguments.
    """
    excluded_paths = {
        os.path.realpath(path) + suffix for path in other_files if path for suffix in _SQLITE_SUFFIXES
    }
    remote_paths = dict.fromkeys(str(path) for path in paths if not is_local_path(path))
    files: dict[str, Path] = {}
    try:
        for path in filter(is_local_path, paths):
            for file in _expand_path(Path(path), excluded_paths):
                files.setdefault(os.path.realpath(file), file)
        _validate_export([file for file in files.values() if file.is_file()])
        # A pattern that the shell expanded includes auxiliary files, and those in work directories.
        common_length = len(os.path.commonpath(files)) if files else 0
        data_files = [
            file
            for real_path, file in files.items()
            if not (is_auxiliary_name(file.name) and file.is_file())
            and _KNOWN_WORK_DIRECTORIES.isdisjoint(real_path[common_length:].split("/"))
        ]
    except OSError as error:
        raise InvalidInputError(f"{error.filename}: {error.strerror}") from None
    return [*data_files, *remote_paths] or list(files.values())


def _expand_path(path: Path, excluded_paths: set[str]) -> list[Path]:
    if path.is_dir():
        root, matches, reason = path, sorted(path.iterdir()), "contains no order file"
    elif not os.path.lexists(path) and (prefix := get_literal_prefix(str(path))) != str(path):
        names = glob.glob(str(path), recursive=True)  # noqa: PTH207 (Path.glob rejects absolute patterns)
        root = Path(prefix[: prefix.rfind("/") + 1])
        matches, reason = sorted(map(Path, names)), "no file matches this pattern"
    else:
        return [path]
    files = list(_list_files(matches, root, visited_paths={*excluded_paths, os.path.realpath(path)}))
    if all(is_auxiliary_name(file.name) for file in files):
        raise InvalidInputError(f"{path}: {reason}")
    return files


def _list_files(paths: Iterable[Path], root: Path, visited_paths: set[str]) -> Iterator[Path]:
    for path in paths:
        relative_path = f"{path.relative_to(root)}{'/' * path.is_dir()}".removeprefix("./")
        if is_in_work_directory(relative_path) or (real_path := os.path.realpath(path)) in visited_paths:
            continue
        visited_paths.add(real_path)
        if path.is_dir():
            yield from _list_files(sorted(path.iterdir()), root, visited_paths)
        elif is_manifest(path.name) or not is_auxiliary_name(path.name):
            yield path


def _validate_export(files: Sequence[Path]) -> None:
    absolute_paths = list(map(os.path.abspath, files))
    for directory in {*Path(path).parents for path in absolute_paths}:
        for log_directory in filter(os.path.isdir, map(directory.joinpath, TABLE_LOG_DIRECTORIES)):
            reject_table_logs([f"{log_directory}/", *map(str, log_directory.glob("*.json*"))])
    for path in filter(is_manifest, absolute_paths):
        with Path(path).open("rb") as stream:
            validate_manifest(path, stream.read(MAX_MANIFEST_BYTES), absolute_paths)


def format_paths(paths: Sequence[InputPath]) -> str:
    return str(paths[0]) + (f" and {len(paths) - 1:,} more" if len(paths) > 1 else "")
