"""Errors as gRPC statuses."""

import logging
from typing import NamedTuple

import grpc

from gradwire._shared import errors
from gradwire._shared.wire import (
    DEVICE_LOST_KEY,
    PUSHBACK_KEY,
    SEND_PROGRAM_KEY,
    STEP_KEY,
    USE_STREAM_KEY,
)
from gradwire_server.runtime.kernel_loader import WrongKernelError

_log = logging.getLogger(__name__)

# Clients refuse trailers past 8 KiB, and a character may take 12 bytes there.
_LONGEST_DETAILS = 600


class UnimplementedError(errors.GradwireError):
    """The server has no such RPC."""


_CODES: dict[type[BaseException], grpc.StatusCode] = {
    errors.InvalidArgumentError: grpc.StatusCode.INVALID_ARGUMENT,
    errors.NotFoundError: grpc.StatusCode.NOT_FOUND,
    errors.ResourceExhaustedError: grpc.StatusCode.RESOURCE_EXHAUSTED,
    errors.DeadlineExceededError: grpc.StatusCode.DEADLINE_EXCEEDED,
    errors.UnavailableError: grpc.StatusCode.UNAVAILABLE,
    errors.UnauthenticatedError: grpc.StatusCode.UNAUTHENTICATED,
    WrongKernelError: grpc.StatusCode.INTERNAL,
    UnimplementedError: grpc.StatusCode.UNIMPLEMENTED,
    errors.PermissionDeniedError: grpc.StatusCode.PERMISSION_DENIED,
    errors.AbortedError: grpc.StatusCode.ABORTED,
    errors.FailedPreconditionError: grpc.StatusCode.FAILED_PRECONDITION,
}


class Status(NamedTuple):
    code: grpc.StatusCode
    details: str
    trailers: tuple[tuple[str, str], ...] = ()


def status_of(error: Exception) -> Status:
    if isinstance(error, MemoryError):
        details = "the device is out of memory; lower --memory-limit to fit it"
        return Status(grpc.StatusCode.RESOURCE_EXHAUSTED, details)
    code = next((_CODES[kind] for kind in type(error).__mro__ if kind in _CODES), None)
    if code is None:
        _log.error("a call failed unexpectedly", exc_info=error)
        return Status(grpc.StatusCode.INTERNAL, "an internal error; the server's log has details")
    details = str(error)[:_LONGEST_DETAILS]
    if isinstance(error, errors.BusyError):
        return Status(code, details, ((PUSHBACK_KEY, str(round(1000 * error.retry_after))),))
    if isinstance(error, errors.NeedsStreamError):
        return Status(code, details, ((USE_STREAM_KEY, "1"),))
    if isinstance(error, errors.UnknownProgramError):
        return Status(code, details, ((SEND_PROGRAM_KEY, "1"),))
    if isinstance(error, errors.DeviceLostError):
        return Status(code, details, ((DEVICE_LOST_KEY, "1"),))
    if isinstance(error, errors.StepError) and error.step is not None:
        return Status(code, details, ((STEP_KEY, str(error.step)),))
    return Status(code, details)
