"""The tests' servers and commands, which start as forks, and what tests do to servers."""

import contextlib

import gradwire
from gradwire.v1.state_pb2 import ListFunctionsRequest, ListFunctionsResponse
from harness import servers
from harness.servers import GRADWIRE, environment, wait_until
from tests.forking import Forker

_FORKER = Forker(environment())


class Server(servers.Server):
    """A fork shares memory with its parent, so a test of memory takes `harness.servers.Server`."""

    def _launch(self, command, **options):
        return _FORKER.start(command, **options)


def run_gradwire(*arguments, cwd=None):
    """Gives a `subprocess.CompletedProcess`, with text."""
    return _FORKER.run([*GRADWIRE, *arguments], env=environment(), cwd=cwd)


def outlast_a_lease(server):
    """Returns once a lease that nobody renews has ended."""
    with server.client() as doomed:
        doomed._session.lease._tending = True
        before, tensor = server.log.count("leases ended"), doomed.put(1.0)
        wait_until(lambda: server.log.count("leases ended") > before)
        del tensor


def forget_everything(client):
    """Deletes the variables and the published functions of its group."""
    session = client._session
    listed = session.ask("ListFunctions", ListFunctionsRequest(), session.call(None))
    for function in ListFunctionsResponse.FromString(listed).functions:
        client.unpublish(function.name)
    # An optimizer's state goes with its variable, whose name sorts first.
    for variable in client.variables().values():
        with contextlib.suppress(gradwire.NotFoundError):
            variable.delete()
    assert client.variables() == {}
