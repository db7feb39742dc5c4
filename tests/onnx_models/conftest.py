import click
import pytest

from gradwire_server.cli.group import gradwire as commands


@pytest.fixture
def run(server, owner, capsys):
    """Runs a command in this process, against the shared server. Gives what it printed."""

    def run(command, *arguments):
        address = [] if command in ("grad", "inspect") else [f"--address={server.address}"]
        try:
            commands.main([command, *address, *map(str, arguments)], standalone_mode=False)
        except click.ClickException as error:
            return f"Error: {error.format_message()}"
        return "".join(capsys.readouterr())

    return run
