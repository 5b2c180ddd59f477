"""The text of `stop` and `resume`."""

from fadebreaker.common.formatting import format_count, format_relative_time
from fadebreaker.presentation.phrases import (
    set_message,
)
lazy from fadebreaker.services.commands.resume import ResumeResponse
lazy from fadebreaker.services.commands.stop import StopResponse


def render_stop(response: StopResponse) -> StopResponse:
    line = (
        "Stopped. Runs continue to score, but change no filler until `resume`. "
        "Current blocks last until their end time; `unblock --all` ends them now."
    )
    return set_message(response, [line])


def render_resume(response: ResumeResponse) -> ResumeResponse:
    lines = ["Resumed." if response.was_stopped else "The breaker was not stopped."]
    if response.orders_read_at is not None:
        time = format_relative_time(response.orders_read_at, response.now)
        fillers = format_count(len(response.would_block), "filler") if response.would_block else "no filler"
        lines.append(f"On the orders read at {time}, the next run would block {fillers}.")
    elif response.was_stopped:
        lines.append("No run has finished since the stop; `run --dry-run` shows what the next one would do.")
    lines += [f"  {name}: {reason}" for name, reason in response.reasons.items()]
    if response.reasons:
        lines.append("If that is wrong, `excuse` the incident or `unblock --all` before the next run.")
    return set_message(response, lines)
