"""Writes files so that a failure leaves any older ones as they were."""

import contextlib
import os
import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import IO


@contextlib.contextmanager
def replacing(*targets: Path) -> Iterator[list[IO[bytes]]]:
    """A file for each target. They take the targets' names, in order, once all are on disk."""
    partials = [x.with_name(f".gradwire-{secrets.token_hex(8)}.partial") for x in targets]
    try:
        with contextlib.ExitStack() as stack:
            files: list[IO[bytes]] = [stack.enter_context(x.open("xb")) for x in partials]
            yield files
            for file in files:
                file.flush()
                os.fsync(file.fileno())
        for partial, target in zip(partials, targets, strict=True):
            partial.replace(target)
    finally:
        for partial in partials:
            with contextlib.suppress(OSError):
                partial.unlink()
