"""Logs refused logins, refused updates and slow calls, at a rate that no caller can raise."""

import logging
import time
import urllib.parse

from gradwire_server.monitoring.call_record import CallRecord

_log = logging.getLogger(__name__)

_LINES_PER_PERIOD = 10
_PERIOD_SECONDS = 60.0


class CallLog:
    def __init__(self, slow_seconds: float) -> None:
        self._slow_seconds = slow_seconds
        self._seen = {"refused logins": 0, "refused updates": 0, "slow calls": 0}
        self._elapsed = 0.0

    def note(self, call: CallRecord) -> None:
        seconds = time.monotonic() - call.started
        if call.status == "UNAUTHENTICATED":
            if self._has_room("refused logins"):
                _log.warning("refused a call from %s: no valid token", _address(call))
        elif call.refusal is not None:
            if self._has_room("refused updates"):
                _log.warning("refused an update from %s: %s", _address(call), call.refusal)
        elif seconds >= self._slow_seconds and self._has_room("slow calls"):
            _log.warning(
                "slow call from %s: %s ended %s after %.3g s, with %.3g s in kernels "
                "and %.3g s in transfer",
                _address(call),
                call.op,
                call.status,
                seconds,
                call.job.kernel_seconds if call.job else 0,
                call.transfer_seconds,
            )

    def pass_time(self, seconds: float) -> None:
        self._elapsed += seconds
        if self._elapsed >= _PERIOD_SECONDS:
            for kind, count in self._seen.items():
                if count > _LINES_PER_PERIOD:
                    _log.warning("%d more %s in the last minute", count - _LINES_PER_PERIOD, kind)
            self._seen, self._elapsed = dict.fromkeys(self._seen, 0), 0.0

    def _has_room(self, kind: str) -> bool:
        self._seen[kind] += 1
        return self._seen[kind] <= _LINES_PER_PERIOD


def _address(call: CallRecord) -> str:
    return urllib.parse.unquote(call.address())
