"""Runs a scenario's steps on a target, which is a state file or a fake deployment."""

import json
from dataclasses import dataclass, field

from tests.contract.golden import OPERATOR_REASON, mask_fields
from tests.contract.orders import FILLER_DIRECTORY, NOW
from tests.contract.stored_items import select_changed_rows, select_filler_rows


@dataclass(frozen=True, kw_only=True)
class Scenario:
    """A step is (seconds after NOW, action). An action is a command line, a Lambda event, or a function.

    A command line can contain `{target}`, `{source}` and `{reason}`. A function takes the target.
    """

    configuration: str | None = None  # a key of `CONFIGURATIONS`, or None for a state file
    policy_options: str = ""  # of `run`, on a state file
    orders: list
    directory: dict = field(default_factory=FILLER_DIRECTORY.copy)
    write_steps: list  # the golden file has the items that these store
    follow_up_steps: list  # these also run on the items that the release stored
    final_steps: list = ()
    masked_fields: frozenset = frozenset()


def run_scenario(scenario, target, stored=None):
    """With `stored`, restores those items and runs only the follow-up steps."""
    if stored:
        target.restore_items(stored)
        return {"steps": _run_steps(scenario, target, scenario.follow_up_steps)}
    steps = _run_steps(scenario, target, scenario.write_steps)
    stored = target.dump_items()
    steps |= _run_steps(scenario, target, [*scenario.follow_up_steps, *scenario.final_steps])
    return {"steps": steps, "metrics": target.list_metrics(), "stored": stored}


def get_step_name(step):
    offset, action = step
    if callable(action):
        return f"+{offset} {action.__name__}"
    if isinstance(action, dict):
        return f"+{offset} event {json.dumps(action).replace('"', '')}"
    return f"+{offset} {action}"


def _run_steps(scenario, target, steps):
    results = {}
    for step in steps:
        offset, action = step
        target.set_time(NOW + offset)
        document = mask_fields(_run_action(target, action), scenario.masked_fields)
        results[get_step_name(step)] = {"document": document, "rows": select_filler_rows(target.dump_rows())}
    assert len(results) == len(steps), "two steps have the same name"
    return results


def _run_action(target, action):
    if callable(action):
        return action(target)
    if isinstance(action, dict):
        return target.invoke_handler(action)
    return target.run_json_command(action.replace("{reason}", f"--reason '{OPERATOR_REASON}'"))


def drop_unchanged_rows(steps):
    """Keeps in each step's result only the rows that the step changed."""
    results, previous_rows = {}, {}
    for name, result in steps.items():
        changed_rows = select_changed_rows(result["rows"], previous_rows)
        results[name] = {"document": result["document"]} | ({"rows": changed_rows} if changed_rows else {})
        previous_rows = result["rows"]
    return results
