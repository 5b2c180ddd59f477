"""`fadebreaker completion`."""

import click

from fadebreaker.cli.app import complete_in_shell
from fadebreaker.cli.options import define_command


@define_command
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish", "powershell"]))
def print_completion_script(shell: str) -> None:
    """Print a shell completion script.

    For bash, add this line to ~/.bashrc: source <(fadebreaker completion bash)
    """
    complete_in_shell(f"{shell}_source")
