"""What a caller has asked for, whichever RPC brought it. The codec fills it in, a job runs it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from gradwire_server.compiler.program import Argument, Program
from gradwire_server.runtime.inspection import Inspector
from gradwire_server.state.functions import PublishedFunction
from gradwire_server.state.groups import Caller
from gradwire_server.state.receipts import Receipt, RequestId

_NO_PROGRAM = Program("program", (), (), 0, (), (), ())


@dataclass
class ParsedBundle:
    """As `Bundle` in state.proto. A function that is published alone is a bundle too."""

    functions: list[PublishedFunction]
    # The functions that are still to be decoded, each with the number of its constants.
    encoded_functions: Sequence[tuple[bytes, int]] = ()
    delete_functions: Sequence[str] = ()
    set_variables: Sequence[str] = ()
    keep_variables: Sequence[str] = ()
    delete_variables: Sequence[str] = ()
    trainable: Collection[str] = ()
    if_function: str = ""
    if_source: str | None = None

    @property
    def variables(self) -> list[str]:
        return [*self.set_variables, *self.keep_variables, *self.delete_variables]


@dataclass(slots=True)
class Request:
    caller: Caller

    # What to do: run a program, call a published function, or publish a bundle.
    program: Program = _NO_PROGRAM
    program_id: bytes = b""
    function_name: str = ""
    function: PublishedFunction | None = None
    bundle: ParsedBundle | None = None
    inspector: Inspector | None = None

    # The request's own tensors, and those written inside its program.
    arguments: Sequence[Argument] = ()
    literals: Sequence[Argument] = ()
    argument_names: Sequence[str] = ()

    # Resident tensors: the lease that holds them, handles for new ones, and those to free.
    lease: str = ""
    keep_as: Sequence[str] = ()
    free: Sequence[str] = ()

    # For updates: the caller's idea of the server's history, and the id that makes a retry safe.
    epochs: Sequence[int] = ()
    request_id: RequestId | None = None
    # Of an earlier attempt, if the function that it called has been deleted since.
    earlier_receipt: Receipt | None = None

    # The form of the reply. Value lists answer a request that had no tensor_content.
    result_names: Sequence[str] = ()
    max_result_bytes: int = 0
    wants_value_lists: bool = False

    def take_arguments(self) -> list[Argument]:
        """Once only, so that the request does not hold their memory to the call's end."""
        arguments = [*self.arguments, *self.literals]
        self.arguments = self.literals = ()
        return arguments
