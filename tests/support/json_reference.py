"""Generates the tables of docs/reference/json-output.md: `python -m tests.support.json_reference`.

Names and types come from the structs. Descriptions are written in the page, and are kept.
"""

import re
from collections.abc import Mapping
from enum import Enum
from types import NoneType
from typing import Annotated, Literal, TypeAliasType, Union, get_args, get_origin, get_type_hints

from msgspec import Struct
from msgspec.structs import fields

from fadebreaker.domain.decisions.policy import Policy
from fadebreaker.services.commands.registry import COMMANDS
from fadebreaker.services.sweep.report import RunReport
from tests.support.environment import ROOT

PAGE = ROOT / "docs/reference/json-output.md"
_MARKER = (
    "<!-- Generated from here by `python -m tests.support.json_reference`. Edit only the Meaning column. -->"
)
_SCALAR_NAMES = {int: "integer", float: "number", str: "string", bool: "boolean", NoneType: "null"}


def _format_type(annotation, structs):
    """Also append each struct type in `annotation` to `structs`, unless it is there."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if isinstance(annotation, TypeAliasType):
        return _format_type(annotation.__value__, structs)
    if origin is Annotated:
        return _format_type(arguments[0], structs)
    if origin is Literal or (isinstance(annotation, type) and issubclass(annotation, Enum)):
        return ", ".join(f"`{value}`" for value in arguments or [member.value for member in annotation])
    if origin is Union:
        return " or ".join(_format_type(argument, structs) for argument in arguments)
    if origin and issubclass(origin, Mapping):
        return f"map to {_format_type(arguments[1], structs)}"
    if origin:
        return f"list of {_format_type(arguments[0], structs)}"
    if annotation is Policy:
        return "object"
    if issubclass(annotation, Struct):
        if annotation not in structs:
            structs.append(annotation)
        return f"[{annotation.__name__}](#{annotation.__name__.lower()})"
    return _SCALAR_NAMES[annotation]


def read_descriptions(text):
    """Map each struct name and field name to its description."""
    return {
        (section.partition("\n")[0], name): description.strip()
        for section in text.split("\n### ")[1:]
        for name, description in re.findall(r"^\| `(\w+)` \|.*\|(.*)\|$", section, re.MULTILINE)
    }


def generate_page(descriptions=None):
    text, structs = PAGE.read_text(), []
    descriptions = descriptions or read_descriptions(text)
    document_types = {"run": RunReport} | {
        name: get_type_hints(command.load_function())["return"]
        for name, command in COMMANDS.items()
        if name != "report"  # its guide describes that document
    }
    lines = [
        text.partition(_MARKER)[0] + _MARKER,
        "",
        "## Documents",
        "",
        "| Command | Document |",
        "|---|---|",
    ]
    lines += [f"| `{name}` | {_format_type(each, structs)} |" for name, each in document_types.items()]
    lines += ["", "## Objects"]
    for struct in structs:  # the list grows as fields name other structs
        lines += ["", f"### {struct.__name__}", "", "| Field | Type | Meaning |", "|---|---|---|"]
        for field in fields(struct):
            is_optional = struct.__struct_config__.omit_defaults and not field.required
            type_text = _format_type(field.type, structs) + (", optional" if is_optional else "")
            description = descriptions.get((struct.__name__, field.encode_name), "")
            lines.append(f"| `{field.encode_name}` | {type_text} | {description} |")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(generate_page())
