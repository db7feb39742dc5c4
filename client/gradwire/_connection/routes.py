"""The gRPC channels to one target, and which of them a call takes."""

import json
import random
import threading
import time
import weakref
from typing import Any

import grpc

from gradwire._connection import interrupts
from gradwire._shared import target_names

OPTIONS: dict[str, int | str] = {
    # Wide, fixed HTTP/2 windows keep large transfers at full speed from the first byte.
    "grpc.http2.lookahead_bytes": 16 << 20,
    "grpc.http2.max_frame_size": (16 << 20) - 1,
    "grpc.http2.bdp_probe": 0,
    "grpc.max_receive_message_length": -1,
    # The client retries whole calls itself; gRPC's own retries would buffer each upload.
    "grpc.enable_retries": 0,
    "grpc.initial_reconnect_backoff_ms": 100,
    "grpc.max_reconnect_backoff_ms": 1000,
    "grpc.use_local_subchannel_pool": 1,
    "grpc.keepalive_time_ms": 10_000,
    "grpc.keepalive_timeout_ms": 15_000,
    "grpc.http2.ping_timeout_ms": 15_000,
    "grpc.http2.max_pings_without_data": 0,
}
_NO_PROXY: dict[str, int | str] = {
    "grpc.enable_http_proxy": 0,
    "grpc.address_http_proxy_enabled_addresses": "",
}
_SPREAD: dict[str, Any] = {"round_robin": {}}
_ANY_ONE: dict[str, Any] = {"pick_first": {"shuffleAddressList": True}}
_LOOK_UP_SECONDS = 30.0
_TRIAL_SECONDS = 10.0


class Route:
    """One channel. grpcio closes it once no call refers to it."""

    def __init__(self, channel: grpc.Channel, address: str | None = None) -> None:
        self.channel = channel
        # The one address of several that it leads to.
        self.address = address
        self._methods: dict[str, Any] = {}

    def method(self, path: str, *, streams: bool = False) -> Any:
        if path not in self._methods:
            bind: Any = self.channel.stream_stream if streams else self.channel.unary_unary
            self._methods[path] = bind(path)
        return self._methods[path]


class Routes:
    """Stateless calls take turns among a target's servers, and calls under a lease stay on one."""

    def __init__(self, target: str, credentials: grpc.ChannelCredentials | None) -> None:
        self._target = target
        self._credentials = credentials
        self._has_several = target_names.may_name_several_servers(target)
        self._open_routes: weakref.WeakSet[Route] = weakref.WeakSet()
        self._lock = threading.RLock()
        self._closed = False
        self._spread = self._open(target, _SPREAD if self._has_several else None)
        self._looked_up = time.monotonic()
        self._pinned = None if self._has_several else self._spread
        self._unreachable_since: float | None = None
        self._given_up: set[str | None] = set()

    def stateless(self) -> Route:
        if (
            self._target.startswith("dns:")
            and time.monotonic() > self._looked_up + _LOOK_UP_SECONDS
        ):
            self._looked_up = time.monotonic()
            threading.Thread(target=self._look_up_again, name="gradwire-dns", daemon=True).start()
        return self._spread

    def leased(self) -> Route:
        if (route := self._pinned) is None:
            addresses = target_names.addresses_of(self._target)
            with self._lock:
                route = self._pinned = self._pinned or self._pin(addresses)
        return route

    def note_answer(self, route: Route) -> None:
        if route is self._pinned:
            self._unreachable_since = None

    def note_silence(self, route: Route, patience: float) -> None:
        """Moves the lease to another address once this one has been silent for that long."""
        with self._lock:
            if route is self._pinned and route.address is not None:
                now = time.monotonic()
                self._unreachable_since = self._unreachable_since or now
                if now - self._unreachable_since >= patience:
                    self._given_up.add(route.address)
                    self._pinned = self._unreachable_since = None

    def close(self) -> None:
        with self._lock:
            self._closed = True
            routes = list(self._open_routes)
        for route in routes:
            route.channel.close()

    def _pin(self, addresses: list[str]) -> Route:
        if not addresses:
            return self._open(self._target, _ANY_ONE)
        if self._given_up.issuperset(addresses):
            self._given_up.clear()
        untried = [address for address in addresses if address not in self._given_up]
        # A name often has an IPv6 address at which nothing listens.
        address = random.choice([a for a in untried if a.startswith("ipv4:")] or untried)
        route = self._open(address, None)
        route.address = address
        return route

    def _look_up_again(self) -> None:
        """A channel looks its name up only when a connection ends, so try a new channel."""
        try:
            route = self._open(self._target, _SPREAD)
            route.method("/grpc.health.v1.Health/Check")(b"", timeout=_TRIAL_SECONDS)
        except (grpc.RpcError, ValueError):
            return
        self._spread = route

    def _open(self, target: str, policy: dict[str, Any] | None) -> Route:
        options = dict(OPTIONS)
        if policy is not None:
            options["grpc.service_config"] = json.dumps({"loadBalancingConfig": [policy]})
        # A proxy would see the token that is sent in clear text to this host.
        if target != self._target or target_names.is_local(target):
            options |= _NO_PROXY
        # The name that the server's certificate is checked against.
        if target_names.unix_path(target) is not None:
            options["grpc.default_authority"] = "localhost"
        elif target != self._target and (name := target_names.dns_name(self._target)):
            options["grpc.default_authority"] = name
        with self._lock:
            if self._closed:
                raise ValueError("the client is closed")
            if self._credentials is None:
                channel = grpc.insecure_channel(target, list(options.items()))
            else:
                channel = grpc.secure_channel(target, self._credentials, list(options.items()))
            interrupts.protect(channel)
            self._open_routes.add(route := Route(channel))
        return route
