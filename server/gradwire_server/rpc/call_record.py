"""What is noted of each call, for the metrics and the log."""

import time
from dataclasses import dataclass, field

from gradwire_server.rpc.peer import Peer
from gradwire_server.runtime.job import Job

# The op of a call that was refused for its token, and the status of one sent on to the stream.
UNKNOWN_OP = "unknown"
USE_STREAM = "USE_STREAM"


@dataclass(slots=True)
class CallRecord:
    """What one call did. A call that ends with no other status was cancelled."""

    # The op, "program" for several or none, or the RPC's name if no program was read.
    op: str | None
    peer: Peer
    status: str = "CANCELLED"
    job: Job | None = None
    # The published function that was called or deleted.
    function: str | None = None
    # Why its update was refused, if that would have written a NaN or an infinity.
    refusal: str | None = None
    started: float = field(default_factory=time.monotonic)

    def following(self, job: Job) -> Job:
        self.op, self.job = job.program.name, job
        return job
