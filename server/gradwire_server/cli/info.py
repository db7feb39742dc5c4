import json
from typing import Any

import click

from gradwire_server.cli import connect
from gradwire_server.scheduling.limits import format_size


@click.command()
@connect.ADDRESS
@click.option("--json", "as_json", is_flag=True, envvar="GRADWIRE_INFO_JSON", help="Print JSON.")
@connect.connection_options(timeout=5)
def info(address: str, as_json: bool, **connection: Any) -> None:
    """Show a server's version, device, load and ops."""
    found = connect.describe_server(address, connect.client_arguments(**connection))
    if as_json:
        fields = {field.name: getattr(found, field.name) for field in found.DESCRIPTOR.fields}
        click.echo(json.dumps(fields, indent=2, default=list))
        return
    rows = {
        "version": found.version,
        "device": found.device,
        "workers": found.workers,
        "calls": f"{found.active_calls} active; {found.queue_limit} may wait",
        "memory": f"{format_size(found.memory_in_use)} of {format_size(found.memory_limit)} in use",
        "resident": f"{found.resident_tensors} tensors, {format_size(found.resident_bytes)}",
        "group": "none, since it is --stateless"
        if found.stateless
        else f"{found.group}: {found.variables} variables, {found.functions} functions, "
        f"{format_size(found.group_bytes)}",
        "resumed": f"from {found.resumed_from or 'nothing'}",
        "messages": f"up to {format_size(found.max_message_size)}",
        "ops": f"\n{'':10}".join(found.ops),
    }
    for name, value in rows.items():
        click.echo(f"{name:10}{value}")
