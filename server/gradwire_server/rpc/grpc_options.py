"""The settings of gRPC's core, which holds a call's bytes before any handler sees them."""

from gradwire_server.scheduling.limits import Limits

_FEWEST_PENDING = 32


def server_options(limits: Limits) -> list[tuple[str, int]]:
    # Calls that the event loop has yet to pick up. gRPC cancels the rest, at a tenth of the cost of
    # a refusal in Python; a longer backlog would only hold calls until their deadlines pass.
    pending = min(max(_FEWEST_PENDING, limits.queue), 1 << 30)
    return [
        # Otherwise a second server would silently share the port.
        ("grpc.so_reuseport", 0),
        # A call may hold this much that the server has not asked for; wider gains only 2%.
        ("grpc.http2.lookahead_bytes", 4 << 20),
        ("grpc.http2.max_frame_size", 4 << 20),
        ("grpc.http2.bdp_probe", 0),
        ("grpc.keepalive_time_ms", 30_000),
        ("grpc.keepalive_timeout_ms", 20_000),
        ("grpc.keepalive_permit_without_calls", 1),
        ("grpc.http2.min_ping_interval_without_data_ms", 1_000),
        ("grpc.http2.max_pings_without_data", 0),
        ("grpc.server_handshake_timeout_ms", 30_000),
        ("grpc.max_allowed_incoming_connections", limits.max_connections),
        ("grpc.max_receive_message_length", limits.max_message_size),
        ("grpc.server.max_pending_requests", pending),
        ("grpc.server.max_pending_requests_hard_limit", pending),
    ]
