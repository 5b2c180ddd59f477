"""Builds a policy from a built-in name, a TOML file or a mapping of settings."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any
lazy import tomllib

import msgspec

from fadebreaker.common.errors import (
    InvalidInputError,
    InvalidSettingError,
    UnknownSettingError,
    convert_validation_error,
    format_suggestion,
)
from fadebreaker.common.text_encoding import ENCODING_ERROR, detect_encoding
from fadebreaker.common.timestamps import parse_duration
from fadebreaker.domain.decisions.policy import BUILT_IN, STANDARD, Policy, validate_policy

MAX_TOML_BYTES = 64 * 1024
_FRACTION_SETTINGS = ("threshold", "fleet_cap", "watchlist_rate", "fleet_fade_rate", "unattributed_share")
_PROBATION_PREFIXES = ("probation_", "long_block_", "score_")


def load_policy(name_or_file: str, base_directory: Path = Path()) -> Policy:
    if name_or_file in BUILT_IN:
        return BUILT_IN[name_or_file]
    path = base_directory / name_or_file
    if not path.exists():
        raise InvalidInputError(f"{path}: no such file, and not a built-in policy ({', '.join(BUILT_IN)})")
    text, settings = read_toml(path)
    if not settings:
        raise InvalidInputError(f"{path}: has no settings; for the defaults, name the policy 'standard'")
    if "policy" in settings:
        raise InvalidInputError(
            f"{path}: 'policy' belongs in a deployment's configuration; a policy file has only top-level "
            "settings, as in threshold = 0.14"
        )
    try:
        return parse_policy_settings({"name": path.stem} | settings)
    except InvalidSettingError as error:
        lines = enumerate(text.split("\n"), start=1)
        setting_pattern = re.compile(rf"\s*{re.escape(error.key)}\s*=")
        location = next((f"line {number}: " for number, line in lines if setting_pattern.match(line)), "")
        raise InvalidInputError(f"{path}: {location}{error}") from None


def parse_policy_settings(settings: Mapping[str, object]) -> Policy:
    """As `make_policy`, but also reject a probation setting in a policy without probation."""
    policy = make_policy(settings)
    if not policy.probation and "probation" not in settings:
        for key in settings:
            if key.startswith(_PROBATION_PREFIXES):
                raise InvalidSettingError(key, 'has no effect without probation; add based_on = "strict"')
    return policy


def make_policy(settings: Mapping[str, object], base: Policy = STANDARD) -> Policy:
    """Apply `settings` to `base`, or to the built-in policy that `based_on` names."""
    values = dict(settings)
    if "based_on" in values:
        name = str(values.pop("based_on"))
        if name not in BUILT_IN:
            raise InvalidSettingError("based_on", f"{name!r} is not one of {', '.join(BUILT_IN)}")
        base = BUILT_IN[name]
    for key, value in values.items():
        if key not in Policy.__struct_fields__:
            raise UnknownSettingError(key, format_suggestion(key, Policy.__struct_fields__))
        if key.endswith("_seconds") and isinstance(value, str):
            try:
                values[key] = parse_duration(value)
            except ValueError as error:
                raise InvalidSettingError(key, f"{value!r} {error}") from None
    try:
        policy = msgspec.convert(msgspec.structs.asdict(base) | values, Policy)
    except msgspec.ValidationError as error:
        cause = convert_validation_error(error)
        hint = "; write a share as a fraction: 12% is 0.12" if cause.key in _FRACTION_SETTINGS else ""
        raise InvalidSettingError(cause.key, cause.reason + hint) from None
    validate_policy(policy)
    tokens = tuple(token.lower() for token in policy.permissioned_tokens)
    validated: dict[str, Any] = msgspec.structs.asdict(policy) | {"permissioned_tokens": tokens}
    # A setting that keeps its default object is left out when the policy is stored or shown.
    changed = {key: value for key, value in validated.items() if value != getattr(STANDARD, key)}
    return Policy(**changed)


def read_toml(path: Path) -> tuple[str, dict[str, Any]]:
    """Return the file's text and its parsed values."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_TOML_BYTES + 1)
        if len(content) > MAX_TOML_BYTES:
            raise InvalidInputError(f"{path}: larger than the limit of {MAX_TOML_BYTES // 1024} KiB")
        text = content.decode(detect_encoding(content))
        return text, tomllib.loads(text)
    except OSError as error:
        raise InvalidInputError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InvalidInputError(f"{path}: {ENCODING_ERROR}") from None
    except RecursionError:
        raise InvalidInputError(f"{path}: nested too deeply") from None
    except ValueError as error:
        raise InvalidInputError(f"{path}: {error}") from None
