"""The rules that every command's arguments follow, in addition to click's."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, override

import click

from fadebreaker.common.errors import InvalidInputError

_OPTION = re.compile(r"(--|-[A-Za-z])\S*")  # not "-", a relative time such as "-2h", or a sentence


class NonRepeatableOption(click.Option):
    """Rejected if it is repeated, because a user could expect its values to accumulate."""


class ListOption(click.Option):
    """Takes every value up to the next option, as a shell's expansion of a pattern gives them."""


class StrictCommand(click.Command):
    @override
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if ctx.resilient_parsing:  # during shell completion
            return super().parse_args(ctx, args)
        end = args.index("--") if "--" in args else len(args)
        if not set(ctx.help_option_names).isdisjoint(args[:end]):
            return super().parse_args(ctx, ["--help"])
        for token in args[end:]:
            _reject_empty_value("an argument", token)
        ctx.allow_extra_args = True
        if extra_tokens := super().parse_args(ctx, [*self._check_tokens(args[:end]), *args[end:]]):
            raise click.UsageError(f"unexpected argument {extra_tokens[0]!r}")
        return []

    def _check_tokens(self, tokens: Sequence[str]) -> Iterator[str]:
        """Reject what click would misread, such as `--reason --dry-run`, and repeat each `ListOption`."""
        options = {
            option.opts[0]: option
            for option in self.params
            if isinstance(option, click.Option) and not option.is_flag
        }
        names: list[str] = []
        name, needs_value = "", False
        for token in tokens:
            if needs_value:
                if _OPTION.fullmatch(token):
                    break
                _reject_empty_value(name, token)
                needs_value = False
            elif _OPTION.match(token):
                name, separator, value = token.partition("=")
                if name in names and isinstance(options.get(name), NonRepeatableOption):
                    raise click.UsageError(f"{name} specified multiple times")
                names.append(name)
                needs_value = name in options and not separator
                if separator:
                    _reject_empty_value(name, value)
            else:
                _reject_empty_value("an argument", token)
                if isinstance(options.get(name), ListOption):
                    yield name
            yield token
        if needs_value:
            raise click.UsageError(f"{name} requires a value")


def _reject_empty_value(name: str, value: str) -> None:
    """An empty value usually comes from an unset shell variable, and `Path("")` is the working directory."""
    if not value and name != "--reason":
        raise InvalidInputError(f"{name} is empty")


class ParsedValue(click.ParamType[Any]):
    """Converts with `parse`, whose `ValueError` message follows the quoted value."""

    def __init__(self, parse: Callable[[str], object], metavar: str) -> None:
        self._parse, self.name = parse, metavar

    @override
    def convert(self, value: object, param: click.Parameter | None, ctx: click.Context | None) -> object:
        try:
            return self._parse(str(value))
        except ValueError as error:
            raise click.UsageError(f"{param and param.opts[0]}: {value!r} {error}") from None


def require_integer(minimum: int, maximum: int) -> ParsedValue:
    def parse_integer(text: str) -> int:
        if not (text.isdecimal() and minimum <= int(text) <= maximum):
            raise ValueError(f"is not an integer from {minimum:,} to {maximum:,}")
        return int(text)

    return ParsedValue(parse_integer, "N")
