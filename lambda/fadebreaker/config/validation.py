"""Converts TOML values to structs, and translates msgspec's errors to messages that name the setting."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from urllib.parse import urlsplit

import msgspec
from msgspec import Meta, Struct
lazy from msgspec import inspect

from fadebreaker.common.errors import (
    InvalidInputError,
    InvalidSettingError,
    UnknownSettingError,
    convert_validation_error,
    format_suggestion,
)

# A condition that must be true, and the error message if it is false.
type Rule = tuple[object, str]


def require_pattern(pattern: str, description: str) -> Meta:
    """A constraint on the whole string. `description` completes the error message "must be ..."."""
    return Meta(pattern=rf"(?a)\A(?:{pattern})\Z", description=description)


def is_secure_url(url: str) -> bool:
    """Whether `url` has the form https://host/path. Plain HTTP is accepted only on loopback."""
    with suppress(ValueError):
        parts = urlsplit(url)
        is_loopback = parts.scheme == "http" and parts.hostname in ("127.0.0.1", "localhost")
        has_address = bool(parts.hostname) and parts.port != 0  # `port` raises if it is not a number
        has_only_path = url.isprintable() and not set(url) & set("?# ")
        return (parts.scheme == "https" or is_loopback) and has_address and has_only_path
    return False


def enforce_rules(rules: Iterable[Rule], prefix: str = "") -> None:
    for condition, message in rules:
        if not condition:
            raise InvalidInputError(prefix + message)


def convert_settings[T: Struct](
    values: Mapping[str, object], struct_type: type[T], misplaced_key_hints: Mapping[str, str]
) -> T:
    """Error messages never include a string value, because a mistaken one may be a password."""
    try:
        return msgspec.convert(values, struct_type)
    except msgspec.ValidationError as error:
        raise _translate_error(convert_validation_error(error), struct_type, misplaced_key_hints) from None


def _translate_error(
    error: InvalidSettingError, struct_type: type[Struct], hints: Mapping[str, str]
) -> InvalidSettingError:
    path, problem = error.key, error.reason
    node, description = _find_type(inspect.type_info(struct_type), path)
    if match := re.fullmatch(r"Object contains unknown field `(.*)`", problem, re.DOTALL):
        assert isinstance(node, inspect.StructType)
        key = match[1]
        hint = hints.get(key) or format_suggestion(key, (field.name for field in node.fields))
        return UnknownSettingError(f"{path}.{key}".lstrip("."), hint)
    if match := re.fullmatch(r"Object missing required field `(.*)`", problem):
        return InvalidSettingError(f"{path}.{match[1]}".lstrip("."), "is required")
    if description and "matching regex" in problem:
        return InvalidSettingError(path, f"must be {description}")
    return error


def _find_type(node: inspect.Type, path: str) -> tuple[inspect.Type, str | None]:
    """The type at a path such as `warehouse.subnet_ids[0]`, and its description."""
    names, description = re.findall(r"[a-z_]+", path), None
    while True:
        match node:
            case inspect.Metadata():
                description = (node.extra_json_schema or {}).get("description")
                node = node.type
            case inspect.UnionType():
                node = node.types[0]  # every union here is `X | None`
            case inspect.CollectionType():
                node = node.item_type
            case inspect.StructType() if names:
                name = names.pop(0)
                node = next(field.type for field in node.fields if field.name == name)
            case _:
                return node, description
