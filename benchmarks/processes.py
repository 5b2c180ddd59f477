"""The elapsed time, CPU time and peak memory of processes. Linux only."""

import os
import shlex
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from benchmarks.figures import MAX_SLOWDOWN, Figure, summarize_samples
from benchmarks.installations import Installation

# A child's peak memory starts from its parent's, so a small intermediate process starts each command.
_LAUNCHER_SCRIPT = """
import os, sys, time
discard_stdout = (os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)
started_at = time.perf_counter()
pid = os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ, file_actions=[discard_stdout])
_, status, usage = os.wait4(pid, 0)
print(time.perf_counter() - started_at, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)
sys.exit(os.waitstatus_to_exitcode(status))
"""
_MAX_SHORT_COMMAND_SECONDS = 2


class Usage(NamedTuple):
    elapsed_seconds: float
    cpu_seconds: float
    peak_mib: float


def run_command(
    installation: Installation, line: str, directory: Path, environment: Mapping[str, str] = frozendict()
) -> Usage:
    """Measure `fadebreaker LINE` from the interpreter's start to its exit."""
    command = [str(installation.python), "-m", "fadebreaker", *shlex.split(line)]
    result = subprocess.run(
        [sys.executable, "-I", "-S", "-c", _LAUNCHER_SCRIPT, *command],
        cwd=directory,
        env={**os.environ, **environment},
        capture_output=True,
        text=True,
    )
    if result.returncode:
        raise RuntimeError(f"{shlex.join(command)} exited with {result.returncode}: {result.stderr}")
    return Usage(*map(float, result.stdout.split()))


def alternate_runs(
    installations: Sequence[Installation], run: Callable[[Installation], Usage], repeat_count: int
) -> list[list[Usage]]:
    """Return each installation's samples.

    A short command runs `repeat_count` times after one discarded run, which compiles the libraries that it
    imports. A long command runs once.
    """
    rounds = [list(map(run, installations))]
    if max(usage.elapsed_seconds for usage in rounds[0]) < _MAX_SHORT_COMMAND_SECONDS:
        rounds = [list(map(run, installations)) for _ in range(repeat_count)]
    return [list(samples) for samples in zip(*rounds, strict=True)]


def summarize_usage(name: str, samples: Sequence[Sequence[Usage]]) -> Iterator[Figure]:
    elapsed, cpu, memory = zip(*(zip(*usages, strict=True) for usages in samples), strict=True)
    yield summarize_samples(f"{name}: time", "s", elapsed, max_ratio=MAX_SLOWDOWN)
    yield summarize_samples(f"{name}: CPU", "s", cpu)
    yield summarize_samples(f"{name}: peak memory", "MiB", memory)


def read_cpu_seconds(pid: int) -> float:
    """Read the process's CPU-time clock, which includes threads that have ended."""
    return time.clock_gettime(~pid << 3 | 2)  # the id that clock_getcpuclockid(3) returns


def read_peak_mib(pid: int) -> float:
    return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1024
