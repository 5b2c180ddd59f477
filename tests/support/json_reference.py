"""Generates docs/reference/json-output.md: `python -m tests.support.json_reference`.

Names and types come from the structs. Descriptions are written in the page, and are kept. A field that is
described under "Common fields" is only named in each object, unless that object has its own description.
The fields of an object that have the same description share one list item.
"""

import re
from collections import defaultdict
from collections.abc import Mapping
from enum import Enum
from types import NoneType
from typing import Annotated, Literal, TypeAliasType, Union, get_args, get_origin, get_type_hints

from msgspec import Struct, defstruct
from msgspec.structs import fields

from fadebreaker.backtest.runner import BacktestResult
from fadebreaker.domain.decisions.policy import Policy
from fadebreaker.presentation.terminal.simulation import SimulationSummary
from fadebreaker.services.commands.registry import COMMANDS, load_function
from fadebreaker.services.doctor import DoctorReport
from fadebreaker.services.extract import ExtractSummary
from fadebreaker.services.sweep.report import RunReport
from tests.support.environment import ROOT

PAGE = ROOT / "docs/reference/json-output.md"
COMMON_SECTION = "Common fields"
_MARKER = "<!-- Generated from here by `python -m tests.support.json_reference`. Edit only descriptions. -->"
_SCALAR_NAMES = {int: "integer", float: "number", str: "string", bool: "boolean", NoneType: "null"}
_SUFFIXES = {"null": "?", "absent": "†"}


def get_document_types():
    hints = get_type_hints(BacktestResult)
    backtest_fields = {"delivery": "delivery", "policies": "policies", "sweep": "variant_results"}
    return {
        "run": RunReport,
        **{name: get_type_hints(load_function(name))["return"] for name in COMMANDS},
        "backtest": defstruct("Backtest", [(key, hints[name]) for key, name in backtest_fields.items()]),
        "simulate": SimulationSummary,
        "extract": ExtractSummary,
        "send": defstruct("SendSummary", [("sent", int)]),
        "doctor": DoctorReport,
    }


def _list_alternatives(annotation, structs):
    """Return the text of each alternative of a type. Append each struct in it to `structs`, if it is new."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if isinstance(annotation, TypeAliasType):
        return _list_alternatives(annotation.__value__, structs)
    if origin is Annotated:
        return _list_alternatives(arguments[0], structs)
    if origin is Literal or (isinstance(annotation, type) and issubclass(annotation, Enum)):
        return [", ".join(f"`{value}`" for value in arguments or [member.value for member in annotation])]
    if origin is Union:
        return [text for argument in arguments for text in _list_alternatives(argument, structs)]
    if origin and issubclass(origin, Mapping):
        return [f"map to {_format_type(arguments[1], structs)}"]
    if origin:
        return [f"{_format_type(arguments[0], structs)}[]"]
    if annotation is Policy:
        return ["object"]
    if issubclass(annotation, Struct):
        if annotation not in structs:
            structs.append(annotation)
        return [f"[{annotation.__name__}](#{annotation.__name__.lower()})"]
    return [_SCALAR_NAMES[annotation]]


def _format_type(annotation, structs):
    return _join_alternatives(_list_alternatives(annotation, structs))


def _join_alternatives(alternatives):
    return " or ".join(text for text in dict.fromkeys(alternatives) if text not in _SUFFIXES)


def read_descriptions(text):
    """Map each section's title and field name to the description."""
    return {
        (section.partition("\n")[0], name): description.strip()
        for section in re.split(r"\n#{2,3} ", text)[1:]
        for labels, description in re.findall(r"^- (`.*?):(.*)$", section, re.MULTILINE)
        for name in re.findall(r"`(\w+)`", re.sub(r"\(.*?\)", "", labels))
    }


def _format_object(struct, structs, descriptions, common_types):
    """Also add the types of the struct's common fields to `common_types`."""
    parent, title = struct.__base__, struct.__name__
    sentences = [] if parent is Struct else [f"Extends {_format_type(parent, structs)}."]
    common_names, own_types = [], {}
    for field in fields(struct):
        if field.name in parent.__struct_fields__:
            continue
        name, alternatives = field.encode_name, _list_alternatives(field.type, structs)
        if struct.__struct_config__.omit_defaults and not field.required:
            alternatives = [text for text in alternatives if text != "null"] + ["absent"]
        if name in common_types and (title, name) not in descriptions:
            common_types[name] += alternatives
            common_names.append(f"`{name}`")
        else:
            own_types[name] = alternatives
    if common_names:
        sentences.append(f"Common: {', '.join(common_names)}.")
    field_list = _format_fields(title, own_types, descriptions)
    return "\n\n".join(filter(None, [f"### {title}", " ".join(sentences), field_list]))


def _format_fields(title, field_types, descriptions):
    labels = defaultdict(list)
    for name, alternatives in field_types.items():
        suffixes = "".join(suffix for text, suffix in _SUFFIXES.items() if text in alternatives)
        type_text = _join_alternatives(alternatives)
        label = f"`{name}`{suffixes}" + ("" if type_text == "integer" else f" ({type_text})")
        labels[descriptions.get((title, name), "")].append(label)
    return "\n".join(f"- {', '.join(group)}: {description}".rstrip() for description, group in labels.items())


def generate_page():
    text, structs = PAGE.read_text(), []
    descriptions = read_descriptions(text)
    common_types = {name: [] for title, name in sorted(descriptions) if title == COMMON_SECTION}
    rows = [
        f"| `{name}` | {_format_type(document_type, structs)} |"
        for name, document_type in get_document_types().items()
    ]
    # `structs` grows as fields name other structs.
    objects = [_format_object(struct, structs, descriptions, common_types) for struct in structs]
    used_types = {name: alternatives for name, alternatives in common_types.items() if alternatives}
    paragraphs = [
        text.partition(_MARKER)[0] + _MARKER,
        "## Documents",
        "\n".join(["| Command | Document |", "|---|---|", *rows]),
        f"## {COMMON_SECTION}",
        _format_fields(COMMON_SECTION, used_types, descriptions),
        "## Objects",
        *objects,
    ]
    return "\n\n".join(paragraphs) + "\n"


if __name__ == "__main__":
    PAGE.write_text(generate_page())
