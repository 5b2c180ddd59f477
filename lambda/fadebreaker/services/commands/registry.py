"""The command table. The CLI and the Lambda handler both parse and execute commands through it."""

from collections.abc import Callable, Collection, Mapping
from pkgutil import resolve_name

import msgspec
from msgspec import Struct

from fadebreaker.common.errors import InvalidInputError, convert_validation_error, format_suggestion
from fadebreaker.common.redaction import format_display_name
from fadebreaker.services.commands.base import Request
from fadebreaker.services.context import AppContext


class CommandEntry(Struct, frozen=True):
    """Names two members of the command's module, which is imported on first use."""

    request_name: str
    function_name: str


COMMANDS = frozendict(
    status=CommandEntry("StatusRequest", "get_status"),
    explain=CommandEntry("ExplainRequest", "explain_fillers"),
    block=CommandEntry("BlockRequest", "block_fillers"),
    unblock=CommandEntry("UnblockRequest", "unblock_fillers"),
    exempt=CommandEntry("ExemptRequest", "exempt_fillers"),
    retire=CommandEntry("RetireRequest", "retire_fillers"),
    excuse=CommandEntry("ExcuseRequest", "manage_excuses"),
    stop=CommandEntry("StopRequest", "stop_enforcement"),
    resume=CommandEntry("ResumeRequest", "resume_enforcement"),
    log=CommandEntry("LogRequest", "list_audit_events"),
    report=CommandEntry("ReportRequest", "build_requested_report"),
    compare=CommandEntry("CompareRequest", "compare_deciders"),
)


def load_function(name: str) -> Callable[[Request, AppContext], Struct]:
    function: Callable[[Request, AppContext], Struct] = resolve_name(
        f"{__package__}.{name}:{COMMANDS[name].function_name}"
    )
    return function


def parse_request(event: Mapping[str, object]) -> Request:
    name = str(event.get("command"))
    reject_unknown_keys("command", [name], [*COMMANDS, "run"])
    request_type: type[Request] = resolve_name(f"{__package__}.{name}:{COMMANDS[name].request_name}")
    reject_unknown_keys(f"option of {name}", event, ["command", *request_type.__struct_encode_fields__])
    try:
        request = msgspec.convert(event, request_type)
        msgspec.json.encode(request)  # rejects text that cannot be stored, such as half a surrogate pair
    except (msgspec.ValidationError, UnicodeError) as error:
        raise InvalidInputError(f"{name}: {convert_validation_error(error)}") from None
    return request


def execute_command(name: str, request: Request, context: AppContext) -> Struct:
    """Return the command's response. `presentation.messages.render_response` adds its text fields."""
    return load_function(name)(request, context)


def reject_unknown_keys(description: str, keys: Collection[str], known_keys: Collection[str]) -> None:
    for key in keys:
        if key not in known_keys:
            hint = format_suggestion(key, known_keys) or f"; expected one of {', '.join(known_keys)}"
            raise InvalidInputError(f"'{format_display_name(key)[:100]}' is not a known {description}{hint}")
