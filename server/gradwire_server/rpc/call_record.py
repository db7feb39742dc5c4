"""What the servicer notes of each call."""

from dataclasses import dataclass

from gradwire_server.engine.job import Job
from gradwire_server.rpc.peer import Peer


@dataclass(slots=True)
class CallRecord:
    """What one call did. A call that ends with no other status was cancelled."""

    # The op, "program" for several or none, or the RPC's name if no program was read.
    op: str
    status: str = "CANCELLED"
    bytes_received: int = 0
    bytes_sent: int = 0
    job: Job | None = None
    peer: Peer | None = None

    def following(self, job: Job) -> Job:
        self.op, self.job = job.program.name, job
        return job
