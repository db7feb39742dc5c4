"""The limits that an operator can set, with their defaults."""

from dataclasses import dataclass

TENSORS_PER_STEP = 8


@dataclass(frozen=True)
class Limits:
    # None lets the device decide.
    workers: int | None = None
    queue: int = 64
    max_message_size: int = 4 << 20
    max_steps: int = 32768
    max_resident: int = 65536
    max_streams: int = 1024
    max_connections: int = 4096
    max_name_length: int = 256
    stateless: bool = False
    # For each group. None leaves a share of the budget for each of the other groups.
    group_memory: int | None = None
    max_variables: int = 65536
    max_functions: int = 1024
    max_replies: int = 65536
    reply_memory: int = 64 << 20
    # In seconds.
    reply_time: float = 600.0
    idle_timeout: float = 30.0
    max_deadline: float = 86400.0
    lease_time: float = 60.0

    @property
    def max_tensors(self) -> int:
        """How many tensors one request may name."""
        return TENSORS_PER_STEP * self.max_steps

    @property
    def cache_bytes(self) -> int:
        """For remembered programs, and again for their plans: room for the largest allowed."""
        return max(64 << 20, 2 * self.max_message_size + 512 * (self.max_steps + self.max_tensors))


def format_size(size: float) -> str:
    for unit in ("bytes", "KiB", "MiB", "GiB", "TiB", "PiB"):
        if size < 1024:
            return f"{size:.4g} {unit}"
        size /= 1024
    return f"{size:.4g} EiB"
