"""The gRPC channels to one target, and the translation of their errors."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeAlias

import grpc

from gradwire import _errors, _target
from gradwire._call import Call
from gradwire._errors import GradwireError, InvalidArgumentError
from gradwire._wire import LEASE_KEY, PUSHBACK_KEY, SERVICE, USE_STREAM_KEY

Pem: TypeAlias = bytes | str | os.PathLike[str]

_OPTIONS: dict[str, int | str] = {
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
_SPREAD: dict[str, Any] = {"round_robin": {}}
_PIN: dict[str, Any] = {"pick_first": {"shuffleAddressList": True}}

_ERRORS: dict[grpc.StatusCode, type[GradwireError]] = {
    grpc.StatusCode.INVALID_ARGUMENT: InvalidArgumentError,
    grpc.StatusCode.NOT_FOUND: _errors.NotFoundError,
    grpc.StatusCode.RESOURCE_EXHAUSTED: _errors.ResourceExhaustedError,
    grpc.StatusCode.UNAUTHENTICATED: _errors.UnauthenticatedError,
}
# How gRPC words a stream that a dying server or its proxy cut off.
_CUT_OFF = ("RST_STREAM", "Stream removed")

_FORKED = (
    "this process is a fork of one that had a client, and gRPC does not survive a fork; start "
    "workers with multiprocessing's 'spawn' method, or make clients only after the fork"
)
# The processes that have opened a channel: this one, or one that it was forked from.
_users_of_grpc: set[int] = set()


def claim_process() -> None:
    if _users_of_grpc - {os.getpid()}:
        raise GradwireError(_FORKED)
    _users_of_grpc.add(os.getpid())


class Connection:
    def __init__(
        self,
        address: str,
        token: str | None = None,
        root_certificates: Pem | None = None,
        certificate_chain: Pem | None = None,
        private_key: Pem | None = None,
    ) -> None:
        if not isinstance(address, str) or not address:
            raise InvalidArgumentError(
                f"address is {address!r}, expected one like '127.0.0.1:50051'"
            )
        credentials = _credentials(root_certificates, certificate_chain, private_key)
        self._metadata = _token_metadata(token, address, encrypted=credentials is not None)
        claim_process()
        self.address = address
        self.has_answered = False
        self._closed = False
        self._pid = os.getpid()
        if _target.may_name_several_servers(address):
            # Resident tensors live on one server, so calls under a lease need their own channel.
            self._channels = [_open(address, credentials, policy) for policy in (_SPREAD, _PIN)]
        else:
            self._channels = [_open(address, credentials, None)]
        self._methods: dict[tuple[str, bool], Any] = {}

    @property
    def usable(self) -> bool:
        return not self._closed and self._pid == os.getpid()

    def require_usable(self) -> None:
        if self._closed:
            raise GradwireError("the client is closed")
        if self._pid != os.getpid():
            raise GradwireError(_FORKED)

    def unary(self, name: str, request: bytes, call: Call, lease: str | None = None) -> bytes:
        try:
            method, options = self._prepare(name, call, lease)
            if call.cancellable:
                future = method.future(request, **options)
                call.watch(future)
                reply = future.result()
            else:
                reply = method(request, **options)
        except (grpc.RpcError, grpc.FutureCancelledError, ValueError) as error:
            raise self._translate(error, call) from None
        self.has_answered = True
        return bytes(reply)

    def stream(self, requests: Iterator[bytes], call: Call, lease: str | None) -> Iterator[bytes]:
        """The replies of one RunStream call. Closing the generator cancels it."""
        rpc = None
        try:
            method, options = self._prepare("RunStream", call, lease)
            rpc = method(requests, **options)
            call.watch(rpc)
            for reply in rpc:
                self.has_answered = True
                yield reply
        except (grpc.RpcError, ValueError) as error:
            raise self._translate(error, call) from None
        finally:
            if rpc is not None:
                rpc.cancel()

    def close(self) -> None:
        was_usable, self._closed = self.usable, True
        if was_usable:
            for channel in self._channels:
                channel.close()

    def _prepare(self, name: str, call: Call, lease: str | None) -> tuple[Any, dict[str, Any]]:
        self.require_usable()
        key = (name, lease is None)
        method = self._methods.get(key)
        if method is None:
            channel = self._channels[0 if lease is None else -1]
            bind: Any = channel.stream_stream if name == "RunStream" else channel.unary_unary
            method = self._methods[key] = bind(f"/{SERVICE}/{name}")
        metadata = self._metadata if lease is None else (*self._metadata, (LEASE_KEY, lease))
        return method, {"timeout": call.remaining(), "metadata": metadata or None}

    def _translate(self, error: Any, call: Call) -> GradwireError:
        if self._closed:
            return GradwireError("the client is closed")
        if not isinstance(error, grpc.RpcError):
            return GradwireError(str(error) or "the call was cancelled")
        code, details = error.code(), error.details() or ""
        if code in _ERRORS:
            self.has_answered = True
            trailers: dict[str, Any] = dict(error.trailing_metadata() or ())  # type: ignore[arg-type]
            if trailers.get(PUSHBACK_KEY, "").isdigit():
                return _errors.BusyError(details, int(trailers[PUSHBACK_KEY]) / 1000)
            if USE_STREAM_KEY in trailers or "message larger than max" in details:
                return _errors.NeedsStreamError(details)
            return _ERRORS[code](details)
        if code == grpc.StatusCode.DEADLINE_EXCEEDED:
            limit = "" if call.timeout is None else f" (timeout {call.timeout:g} s)"
            return _errors.DeadlineExceededError(f"{details}{limit}")
        lost = code in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED)
        if lost or any(words in details for words in _CUT_OFF):
            return _errors.UnavailableError(
                f"no gradwire server answers at {self.address}: {details}"
            )
        return GradwireError(f"{code.name}: {details}")


def _open(
    address: str, credentials: grpc.ChannelCredentials | None, policy: dict[str, Any] | None
) -> grpc.Channel:
    options = dict(_OPTIONS)
    if policy is not None:
        options["grpc.service_config"] = json.dumps({"loadBalancingConfig": [policy]})
    if _target.unix_path(address) is not None:
        # The name that the server's certificate is checked against.
        options["grpc.default_authority"] = "localhost"
    if credentials is None:
        return grpc.insecure_channel(address, list(options.items()))
    return grpc.secure_channel(address, credentials, list(options.items()))


def _credentials(
    roots: Pem | None, chain: Pem | None, key: Pem | None
) -> grpc.ChannelCredentials | None:
    if (chain is None) != (key is None):
        raise InvalidArgumentError("certificate_chain and private_key must be given together")
    if roots is None and chain is None:
        return None
    return grpc.ssl_channel_credentials(
        _read_pem("root_certificates", roots),
        _read_pem("private_key", key),
        _read_pem("certificate_chain", chain),
    )


def _read_pem(name: str, source: Pem | None) -> bytes | None:
    if not source:
        return None
    if isinstance(source, str) and "-----BEGIN" in source:
        source = source.encode()
    try:
        pem = source if isinstance(source, bytes) else Path(source).read_bytes()
    except OSError as error:
        raise InvalidArgumentError(f"{name} cannot be read: {error.strerror}") from error
    if b"-----BEGIN" not in pem:
        raise InvalidArgumentError(f"{name} has no '-----BEGIN' line, expected PEM data")
    return pem


def _token_metadata(
    token: str | None, address: str, encrypted: bool
) -> tuple[tuple[str, str], ...]:
    if token is None:
        return ()
    # Tokens are often read straight from a file.
    token = token.strip("\ufeff \t\r\n") if isinstance(token, str) else ""
    if not (token and token.isascii() and token.isprintable()):
        raise InvalidArgumentError("token must be one line of printable ASCII text")
    if not encrypted and not _target.is_local(address):
        raise InvalidArgumentError(
            f"refusing to send a token in clear text to {address}; pass root_certificates for TLS"
        )
    return (("authorization", f"Bearer {token}"),)
