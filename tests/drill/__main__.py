"""The long fault-injection test: `python -m tests.drill [--days 3] [--seed 1]`."""

import argparse

from fadebreaker.presentation.terminal.layout import format_table
from tests.drill.drill import run_drill
from tests.support.environment import disable_aws_access

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--days", type=int, default=3)
parser.add_argument("--seed", type=int, default=1)
arguments = parser.parse_args()

disable_aws_access()
drill = run_drill(arguments.seed, arguments.days * 24)
for title, counts in (
    ("FAULT", drill.faults),
    ("INVOKED", drill.invocations),
    ("STORED", drill.checker.event_counts),
):
    print(format_table([title, "COUNT"], sorted(counts.items()), "<>"), end="\n\n")
print(f"Injected {drill.faults.total():,} faults in {arguments.days} days, and every invariant held.")
