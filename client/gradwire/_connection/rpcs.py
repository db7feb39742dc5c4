"""RPCs to one target, and the translation of their errors."""

import copy
import os
import re
from collections.abc import Generator, Iterator
from typing import Any

import grpc

from gradwire._connection import interrupts
from gradwire._connection.routes import Route, Routes
from gradwire._shared import errors, pem, target_names
from gradwire._shared.call import Call
from gradwire._shared.errors import GradwireError, InvalidArgumentError, UnavailableError
from gradwire._shared.pem import Pem
from gradwire._shared.wire import (
    DEVICE_LOST_KEY,
    LEASE_KEY,
    PUSHBACK_KEY,
    SEND_PROGRAM_KEY,
    SERVICE,
    STEP_KEY,
    USE_STREAM_KEY,
)

_ERRORS: dict[grpc.StatusCode, type[GradwireError]] = {
    grpc.StatusCode.INVALID_ARGUMENT: InvalidArgumentError,
    grpc.StatusCode.NOT_FOUND: errors.NotFoundError,
    grpc.StatusCode.RESOURCE_EXHAUSTED: errors.ResourceExhaustedError,
    grpc.StatusCode.UNAUTHENTICATED: errors.UnauthenticatedError,
    grpc.StatusCode.PERMISSION_DENIED: errors.PermissionDeniedError,
    grpc.StatusCode.ABORTED: errors.AbortedError,
}
# How gRPC words a stream that a dying server or its proxy cut off, and a failure to connect.
_CUT_OFF = ("RST_STREAM", "Stream removed")
_NO_CONNECTION = re.compile(r"failed to connect to all addresses; last error: \w+: \S+: (.*)")
_TLS_FAILURE = re.compile(r"(?i)ssl|tls|certificate|peer name|hostname|handshake (?!timed)")
_HUNG_UP = re.compile(r"(?i)closed|closing|reset|broken pipe|end of tcp")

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
        self.address, needs_tls = target_names.without_url_scheme(address)
        if needs_tls and root_certificates is None:
            root_certificates = b""
        credentials = pem.channel_credentials(root_certificates, certificate_chain, private_key)
        self.token = None if token is None else checked_token(token)
        self.credential = _token_metadata(self.token, self.address, credentials is not None)
        self._tls_advice = credentials and _tls_advice(root_certificates, certificate_chain)
        claim_process()
        self.has_answered = False
        # How long calls under the lease wait for its server before they try another.
        self.lease_patience = 0.0
        # Why no call can be made, and what to say of a server that does not answer.
        self.fault: GradwireError | None = None
        self.advice = ""
        self._closed = False
        self._pid = os.getpid()
        self._routes = Routes(self.address, credentials)

    @property
    def usable(self) -> bool:
        return not self._closed and self._pid == os.getpid()

    def require_usable(self) -> None:
        if self._closed:
            raise GradwireError("the client is closed")
        if self._pid != os.getpid():
            raise GradwireError(_FORKED)
        if self.fault is not None:
            raise copy.copy(self.fault)

    def unary(self, name: str, request: bytes, call: Call, lease: str | None = None) -> bytes:
        route = None
        try:
            route, options = self._prepare(call, lease)
            method = route.method(f"/{SERVICE}/{name}")
            if call.cancellable:
                reply = call.watch(method.future(request, **options)).result()
            else:
                reply = method(request, **options)
        except (grpc.RpcError, grpc.FutureCancelledError, ValueError) as error:
            raise self._translate(error, call, route) from None
        except BaseException as interrupt:
            interrupts.release_frames(interrupt)
            raise
        self._note_answer(route)
        return bytes(reply)

    def stream(
        self, requests: Iterator[bytes], call: Call, lease: str | None, name: str = "RunStream"
    ) -> Generator[bytes, None, None]:
        """The replies of one streaming call. Closing the generator cancels it."""
        route = rpc = None
        try:
            route, options = self._prepare(call, lease)
            method = route.method(f"/{SERVICE}/{name}", streams=True)
            rpc = call.watch(method(requests, **options))
            for reply in rpc:
                self._note_answer(route)
                yield reply
        except (grpc.RpcError, ValueError) as error:
            raise self._translate(error, call, route) from None
        finally:
            if rpc is not None:
                rpc.cancel()

    def close(self) -> None:
        was_usable, self._closed = self.usable, True
        if was_usable:
            self._routes.close()

    def _prepare(self, call: Call, lease: str | None) -> tuple[Route, dict[str, Any]]:
        self.require_usable()
        route = self._routes.stateless() if lease is None else self._routes.leased()
        metadata = self.credential if lease is None else (*self.credential, (LEASE_KEY, lease))
        return route, {"timeout": call.remaining(), "metadata": metadata or None}

    def _note_answer(self, route: Route) -> None:
        self.has_answered = True
        self._routes.note_answer(route)

    def _translate(self, error: Any, call: Call, route: Route | None) -> GradwireError:
        # grpcio's errors are in a cycle with their frames, which would hold the call's tensors.
        error.__traceback__ = None
        if self._closed:
            return GradwireError("the client is closed")
        if not isinstance(error, grpc.RpcError) or route is None or call.is_cancelled:
            return GradwireError(
                str(error) if type(error) is ValueError else "the call was cancelled"
            )
        code, details = error.code(), error.details() or ""
        trailers: dict[str, Any] = dict(error.trailing_metadata() or ())  # type: ignore[arg-type]
        if code in _ERRORS:
            self._note_answer(route)
            if trailers.get(PUSHBACK_KEY, "").isdigit():
                return errors.BusyError(details, int(trailers[PUSHBACK_KEY]) / 1000)
            if USE_STREAM_KEY in trailers or "message larger than max" in details:
                return errors.NeedsStreamError(details)
            if SEND_PROGRAM_KEY in trailers:
                return errors.UnknownProgramError(details)
            if trailers.get(STEP_KEY, "").isdigit():
                return errors.StepError(details, int(trailers[STEP_KEY]))
            return _ERRORS[code](details)
        if code == grpc.StatusCode.DEADLINE_EXCEEDED:
            limit = "" if call.timeout is None else f" (timeout {call.timeout:g} s)"
            return errors.DeadlineExceededError(f"{details}{limit}")
        is_cut_off = any(words in details for words in _CUT_OFF)
        if code == grpc.StatusCode.CANCELLED and not is_cut_off:
            self._note_answer(route)
            return errors.BusyError(f"the server at {self.address} shed the call (--queue)")
        if DEVICE_LOST_KEY in trailers:
            self._note_answer(route)
            return errors.DeviceLostError(details)
        if code == grpc.StatusCode.UNAVAILABLE or is_cut_off:
            self._routes.note_silence(route, self.lease_patience)
            return UnavailableError(self._why_silent(details))
        return GradwireError(f"{code.name}: {details}")

    def _why_silent(self, details: str) -> str:
        unconnected = _NO_CONNECTION.search(details)
        cause = (unconnected[1] if unconnected else details).removesuffix(": OK").rstrip(".")
        is_cut_off = _HUNG_UP.search(cause)
        if unconnected and self._tls_advice and (is_cut_off or _TLS_FAILURE.search(cause)):
            return f"TLS with {self.address} failed ({cause}); {self._tls_advice}"
        advice = ""
        if unconnected and is_cut_off:
            advice = "; if it uses TLS, give its authority as root_certificates or --ca"
        elif unconnected:
            cause = cause.rpartition(": ")[2]
            # gRPC tells of one address only, and TLS may have failed at another.
            if self._tls_advice:
                advice = f"; if it is running, TLS has failed: {self._tls_advice}"
        return f"no gradwire server answers at {self.address} ({cause}){self.advice or advice}"


def _tls_advice(roots: Pem | None, chain: Pem | None) -> str:
    authority = pem.label("root_certificates", roots) if roots else "a public authority"
    own = (
        f"accepts {pem.label('certificate_chain', chain)}"
        if chain
        else "needs no client certificate"
    )
    return (
        f"check that the server has a certificate for this name, signed by {authority}, "
        f"and that it {own}"
    )


def checked_token(token: object) -> str:
    # Tokens are often read straight from a file.
    text = token.strip("\ufeff \t\r\n") if isinstance(token, str) else ""
    if not (text and text.isascii() and text.isprintable()):
        raise InvalidArgumentError("token must be one line of printable ASCII text")
    return text


def _token_metadata(
    token: str | None, address: str, encrypted: bool
) -> tuple[tuple[str, str], ...]:
    if token is None:
        return ()
    if not encrypted and not target_names.is_local(address):
        raise InvalidArgumentError(
            f"refusing to send a token in clear text to {address}; pass root_certificates for TLS"
        )
    return (("authorization", f"Bearer {token}"),)
