"""The command table. The CLI and the Lambda handler both parse and execute commands through it."""

from collections.abc import Callable, Collection, Mapping
from pkgutil import resolve_name

import msgspec
from msgspec import Struct

from fadebreaker.common.errors import InvalidInputError, convert_validation_error, format_suggestion
from fadebreaker.common.redaction import format_display_name
from fadebreaker.services.commands import requests
from fadebreaker.services.commands.requests import Request
from fadebreaker.services.context import AppContext


class Command(Struct, frozen=True):
    request_type: type[Request]
    target: str  # "module:function" in `fadebreaker.services`, imported on first use

    def load_function(self) -> Callable[[Request, AppContext], Struct]:
        function: Callable[[Request, AppContext], Struct] = resolve_name(
            f"fadebreaker.services.{self.target}"
        )
        return function


COMMANDS = frozendict(
    status=Command(requests.StatusRequest, "commands.status:get_status"),
    explain=Command(requests.ExplainRequest, "commands.explain:explain_fillers"),
    block=Command(requests.BlockRequest, "commands.filler_commands:block_fillers"),
    unblock=Command(requests.UnblockRequest, "commands.filler_commands:unblock_fillers"),
    exempt=Command(requests.ExemptRequest, "commands.filler_commands:exempt_fillers"),
    excuse=Command(requests.ExcuseRequest, "commands.excuses:manage_excuses"),
    stop=Command(requests.ControlRequest, "commands.fleet_commands:stop_enforcement"),
    resume=Command(requests.ControlRequest, "commands.fleet_commands:resume_enforcement"),
    log=Command(requests.LogRequest, "commands.log:list_audit_events"),
    report=Command(requests.ReportRequest, "commands.report:get_bounded_report"),
    compare=Command(requests.CompareRequest, "commands.compare:compare_deciders"),
)


def parse_request(event: Mapping[str, object]) -> Request:
    name = str(event.get("command"))
    reject_unknown_keys("command", [name], [*COMMANDS, "run"])
    request_type = COMMANDS[name].request_type
    reject_unknown_keys(f"option of {name}", event, ["command", *request_type.__struct_encode_fields__])
    try:
        request = msgspec.convert(event, request_type)
        msgspec.json.encode(request)  # rejects text that cannot be stored, such as half a surrogate pair
    except (msgspec.ValidationError, UnicodeError) as error:
        raise InvalidInputError(f"{name}: {convert_validation_error(error)}") from None
    return request


def execute_command(name: str, request: Request, context: AppContext) -> Struct:
    """Return the command's response. `presentation.messages.render_response` adds its text fields."""
    return COMMANDS[name].load_function()(request, context)


def reject_unknown_keys(description: str, keys: Collection[str], known_keys: Collection[str]) -> None:
    for key in keys:
        if key not in known_keys:
            hint = format_suggestion(key, known_keys) or f"; expected one of {', '.join(known_keys)}"
            raise InvalidInputError(f"'{format_display_name(key)[:100]}' is not a known {description}{hint}")
