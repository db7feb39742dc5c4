"""A kernel cache only saves time, so one that cannot be written must not stop the server."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

_log = logging.getLogger(__name__)
_warned: set[str] = set()


@contextmanager
def unwritable_cache_warns(variable: str) -> Iterator[None]:
    """`variable` is the environment variable that moves the cache."""
    try:
        yield
    except OSError as error:
        if variable not in _warned:
            _warned.add(variable)
            _log.warning(
                "cannot write the kernel cache (%s), so the next start will compile again; "
                "%s moves it",
                error.strerror or error,
                variable,
            )
