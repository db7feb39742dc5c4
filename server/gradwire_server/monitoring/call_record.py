"""What is noted of each call, for the metrics and the log."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

from gradwire_server.runtime.job import Job
from gradwire_server.state.groups import Caller

# The op of a call that was refused for its token, and the status of one sent on to the stream.
UNKNOWN_OP = "unknown"
USE_STREAM = "USE_STREAM"


@dataclass(slots=True)
class CallRecord:
    """What one call did. A call that ends with no other status was cancelled."""

    # The op, "program" for several or none, or the RPC's name if no program was read.
    op: str | None
    # Gives the client's address, which few calls need.
    address: Callable[[], str]
    group: str = Caller().group
    status: str = "CANCELLED"
    job: Job | None = None
    # The published function that was called or deleted.
    function: str | None = None
    # Why its update was refused, if that would have written a NaN or an infinity.
    refusal: str | None = None
    started: float = field(default_factory=time.monotonic)
    is_stream: bool = False
    transfer_seconds: float = 0.0
    bytes_received: int = 0
    bytes_sent: int = 0
