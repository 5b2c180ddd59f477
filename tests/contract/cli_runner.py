"""Runs the command line in this process."""

import io
import json
import shlex
from contextlib import redirect_stderr, redirect_stdout

from fadebreaker.cli import main

AWS_OPTIONS = "--profile contract --region us-east-2"
STACK_OPTIONS = f"--stack fadebreaker-prod {AWS_OPTIONS}"


def run_command(command, *, expected_status=0):
    """Returns standard output."""
    stdout, stderr, status = io.StringIO(), io.StringIO(), None
    with redirect_stdout(stdout), redirect_stderr(stderr):
        try:
            status = main(shlex.split(command))
        except SystemExit as system_exit:
            status = system_exit.code
    assert status == expected_status, f"`{command}` exited with status {status}: {stderr.getvalue()}"
    return stdout.getvalue()


def run_json_command(command):
    return json.loads(run_command(f"{command} --json"))
