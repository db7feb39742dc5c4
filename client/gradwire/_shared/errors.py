"""The error tree, which the server raises too."""


class GradwireError(Exception):
    """The base of every error that gradwire raises."""


class InvalidArgumentError(GradwireError, ValueError):
    """The request is wrong, and would be on any server."""


class NotFoundError(GradwireError):
    """No such variable or function, or a resident tensor that was freed or is not this client's."""


class ResourceExhaustedError(GradwireError):
    """The request is past one of the server's limits, or the server stayed too busy."""


class DeadlineExceededError(GradwireError):
    """The call did not finish in time."""


class UnavailableError(GradwireError):
    """The server cannot be reached."""


class UnauthenticatedError(GradwireError):
    """The token is missing or wrong."""


class PermissionDeniedError(GradwireError):
    """The token is read-only."""


class AbortedError(GradwireError):
    """The server has lost updates in a restart, or the results of a call that took effect."""


class FailedPreconditionError(GradwireError):
    """The request makes no sense on this server, or on this connection."""


class UnknownProgramError(NotFoundError):
    """The server has forgotten the program that the request names."""


class StepError(InvalidArgumentError):
    """One step of a program is to blame. The client turns its position into a line of code."""

    def __init__(self, message: str, step: int | None = None) -> None:
        super().__init__(message)
        self.step = step


class NotFiniteError(InvalidArgumentError):
    """A kernel has found that an update would write a NaN or an infinity."""


class RefusedUpdateError(StepError):
    """A NotFiniteError, with the step and the variable. The server logs these."""


class DeviceLostError(UnavailableError):
    """The server's GPU failed during the call, and cannot be trusted until the server restarts."""


class BusyError(ResourceExhaustedError):
    """The server is full now; the same request may succeed later."""

    def __init__(self, message: str, retry_after: float = 0.05) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class NeedsStreamError(ResourceExhaustedError):
    """The request or its results do not fit one message."""
