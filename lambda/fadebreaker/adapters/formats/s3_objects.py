"""Lists and downloads the objects that `s3://` URLs name."""

import shutil
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

from botocore.exceptions import ClientError
from botocore.session import Session

from fadebreaker.adapters.aws.clients import build_client_config, create_client, translate_aws_errors
from fadebreaker.adapters.formats.input_files import InputFile, check_byte_count
from fadebreaker.adapters.formats.input_paths import (
    MAX_MANIFEST_BYTES,
    S3_SCHEME,
    TABLE_LOG_DIRECTORIES,
    get_literal_prefix,
    is_auxiliary_name,
    is_in_work_directory,
    is_manifest,
    parse_partitions,
    reject_table_logs,
    validate_manifest,
)
from fadebreaker.common.errors import InvalidInputError
from fadebreaker.common.redaction import escape_control_characters

MAX_LISTED_OBJECTS = 100_000
_DOWNLOAD_THREAD_COUNT = 8


def download_objects(
    urls: Sequence[str], directory: Path, create_session: Callable[[], Session] | None
) -> list[InputFile]:
    with translate_aws_errors("S3"):
        client = create_client((create_session or Session)(), "s3", build_client_config(read_timeout=30))
    sizes: dict[tuple[str, str], int] = {}
    for url in urls:
        sizes |= _find_objects(client, url)
        check_byte_count(escape_control_characters(url), sum(sizes.values()))

    def download_object(index: int, location: tuple[str, str]) -> InputFile:
        bucket, key = location
        file = InputFile(
            escape_control_characters(f"{S3_SCHEME}{bucket}/{key}"),
            directory / str(index),
            parse_partitions(key),
        )
        try:
            with translate_aws_errors(file.name), file.path.open("wb") as stream:
                shutil.copyfileobj(client.get_object(Bucket=bucket, Key=key)["Body"], stream)
        except OSError as error:
            raise InvalidInputError(
                f"{file.name}: cannot be copied to {directory} ({error.strerror})"
            ) from None
        return file

    with ThreadPoolExecutor(_DOWNLOAD_THREAD_COUNT) as executor:
        return list(
            executor.map(download_object, range(len(sizes)), sizes, buffersize=2 * _DOWNLOAD_THREAD_COUNT)
        )


def _find_objects(client: Any, url: str) -> dict[tuple[str, str], int]:
    """Return object sizes. `url` names an object, else a directory, else a prefix or a glob pattern."""
    bucket, _, pattern = url.removeprefix(S3_SCHEME).partition("/")
    prefix = get_literal_prefix(pattern)
    name, bucket_url = escape_control_characters(url), f"{S3_SCHEME}{bucket}/"
    if not bucket:
        raise InvalidInputError(f"{name}: has no bucket; expected s3://BUCKET/PREFIX")
    sizes: dict[str, int] = {}
    for key, size in _list_objects(client, name, bucket, prefix):
        if size and key == pattern:
            return {(bucket, key): size}
        sizes[key] = size
    keys = [key for key in sizes if key.startswith(f"{pattern}/")] or [
        key
        for key in sizes
        if key.startswith(pattern) or (prefix != pattern and _matches_pattern(key, pattern))
    ]
    root = f"{pattern}/" if keys and keys[0].startswith(f"{pattern}/") else prefix[: prefix.rfind("/") + 1]
    with translate_aws_errors(name):
        log_keys = _list_table_logs(client, bucket, root)
        reject_table_logs(
            bucket_url + key for key in (*log_keys, *(key for key in sizes if key.startswith(root)))
        )
        keys = [key for key in keys if not is_in_work_directory(key.removeprefix(root))]
        for key in filter(is_manifest, keys):
            content = client.get_object(Bucket=bucket, Key=key)["Body"].read(MAX_MANIFEST_BYTES)
            validate_manifest(bucket_url + key, content, [bucket_url + key for key in keys])
    data_keys = [key for key in keys if sizes[key] and not is_auxiliary_name(key.rpartition("/")[2])]
    if not data_keys:
        raise InvalidInputError(f"{name}: no order file has this key or prefix")
    return {(bucket, key): sizes[key] for key in data_keys}


def _list_table_logs(client: Any, bucket: str, directory: str) -> Iterator[str]:
    """Yield keys from the log of a table that has `directory` as its data directory or as a partition."""
    parts = directory.split("/")[:-1]
    while parts and (parts[-1] == "data" or "=" in parts[-1]):
        parts.pop()
        for log_directory in TABLE_LOG_DIRECTORIES:
            with suppress(ClientError):  # the caller may be allowed to list only its own prefix
                page = client.list_objects_v2(Bucket=bucket, Prefix="/".join([*parts, log_directory, ""]))
                yield from (item["Key"] for item in page.get("Contents", []))


def _matches_pattern(key: str, pattern: str) -> bool:
    return any(path.full_match(pattern) for path in (PurePosixPath(key), *PurePosixPath(key).parents))


def _list_objects(client: Any, name: str, bucket: str, prefix: str) -> Iterator[tuple[str, int]]:
    object_count = 0
    with translate_aws_errors(name):
        try:
            for page in client.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix):
                objects = page.get("Contents", [])
                if (object_count := object_count + len(objects)) > MAX_LISTED_OBJECTS:
                    raise InvalidInputError(f"{name}: more than the limit of {MAX_LISTED_OBJECTS:,} objects")
                yield from ((item["Key"], item["Size"]) for item in objects)
        except client.exceptions.NoSuchBucket:
            raise InvalidInputError(f"{name}: the bucket does not exist") from None
