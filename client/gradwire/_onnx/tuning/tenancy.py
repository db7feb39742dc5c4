"""A run's stay on a server: a name that is its own, and nothing left under it afterwards."""

import contextlib
import json
import secrets
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from gradwire._connection import variables
from gradwire._connection.client import Client, Table, Variable
from gradwire._connection.local import start_local
from gradwire._graph.encoding import EncodedProgram
from gradwire._shared.call import Call
from gradwire._shared.errors import FailedPreconditionError, GradwireError
from gradwire.v1.service_pb2 import RunRequest
from gradwire.v1.state_pb2 import Bundle, ListFunctionsRequest, ListFunctionsResponse

# An embedded server that has gone does not come back.
_EMBEDDED_PATIENCE = 0.5
_EMBEDDED_ADVICE = "; if the system ended it for lack of memory, lower --batch-size"
_PROBE_SECONDS = 3.0
# Time for a call that was cut short to end, and for a lost server to come back.
_SETTLE_SECONDS, _SWEEPING_SECONDS = 1.0, 300.0
# It imports nothing large until the run's end of the pipe has closed, however that came about.
_SWEEPER = """
import json, sys
sys.path[:], *arguments = json.loads(sys.stdin.read())
from gradwire._onnx.tuning.tenancy import sweep_when_possible
sweep_when_possible(*arguments)
"""


@dataclass(frozen=True)
class Tenant:
    client: Client
    # That of the model, under which its variables and functions are.
    name: str
    # Seconds to wait for a server that has stopped answering.
    patience: float

    def call(self) -> Call:
        """A step may take any time."""
        return Call(None, patience=self.patience)

    def is_answered(self) -> bool:
        with contextlib.suppress(GradwireError):
            return bool(self.client.info(_PROBE_SECONDS))
        return False

    def sweep(self) -> None:
        session, prefix = self.client._session, f"{self.name}/"
        reply = session.ask("ListFunctions", ListFunctionsRequest(), Call(_PROBE_SECONDS))
        functions = [x.name for x in ListFunctionsResponse.FromString(reply).functions]
        bundle = Bundle(
            delete_functions=[name for name in functions if name.startswith(prefix)],
            delete_variables=variables.by_name(
                session, Variable, Table, prefix, Call(self.patience)
            ),
        )
        if bundle.delete_functions or bundle.delete_variables:
            encoded = RunRequest(bundle=bundle).SerializeToString()
            session.execute(
                EncodedProgram(encoded, [], uses_lease=True, may_update=True), self.call()
            )


@contextlib.contextmanager
def on_embedded_server(
    device: str, memory: int, host_memory: int, *, print_passes: bool
) -> Iterator[Tenant]:
    """It has a session of its own, so the terminal's Ctrl-C does not reach it."""
    with start_local(device, "", memory, host_memory, print_passes=print_passes) as client:
        client._session.connection.advice = _EMBEDDED_ADVICE
        yield Tenant(client, "model", _EMBEDDED_PATIENCE)


@contextlib.contextmanager
def on_shared_server(
    address: str, arguments: Mapping[str, Any], say: Callable[[str], None]
) -> Iterator[Tenant]:
    """`arguments` are those of `Client`. A second process cleans up if this one cannot."""
    with Client(address, **arguments) as client:
        if client.info().stateless:
            raise FailedPreconditionError(
                f"the server at {address} runs with --stateless, so it holds no weights to train; "
                "give another --address, or none"
            )
        tenant = Tenant(client, f"train-{secrets.token_hex(8)}", arguments["timeout"])
        sweeper, is_settled = _start_sweeper(address, arguments, tenant.name), True
        try:
            yield tenant
        except KeyboardInterrupt:
            # An upload that it cut short may yet take effect.
            is_settled = False
            raise
        finally:
            try:
                tenant.sweep()
                if is_settled:
                    sweeper.kill()
                    sweeper.wait()
            except GradwireError:
                say(
                    f"could not delete the variables under {tenant.name}/ from {address}; a "
                    f"process in the background keeps trying for {_SWEEPING_SECONDS:g} s"
                )
            finally:
                assert sweeper.stdin is not None
                sweeper.stdin.close()


def sweep_when_possible(address: str, arguments: dict[str, Any], name: str) -> None:
    deadline = time.monotonic() + _SWEEPING_SECONDS
    while time.monotonic() < deadline:
        time.sleep(_SETTLE_SECONDS)
        with contextlib.suppress(GradwireError), Client(address, **arguments) as client:
            return Tenant(client, name, _PROBE_SECONDS).sweep()


def _start_sweeper(
    address: str, arguments: Mapping[str, Any], name: str
) -> subprocess.Popen[bytes]:
    """A token goes through the pipe, where no other user can see it."""
    sweeper = subprocess.Popen(
        [sys.executable, "-P", "-c", _SWEEPER],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    assert sweeper.stdin is not None
    sweeper.stdin.write(json.dumps([sys.path, address, arguments, name], default=str).encode())
    sweeper.stdin.flush()
    return sweeper
