from gradwire_server.ops.windows import cpu_direct as depthwise
from gradwire_server.ops.windows import cpu_pools as pools
from gradwire_server.ops.windows import cpu_winograd as dense

__all__ = ["dense", "depthwise", "pools"]
