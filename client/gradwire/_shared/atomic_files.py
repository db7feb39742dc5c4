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
    drafts = [x.with_name(f".gradwire-{secrets.token_hex(8)}.partial") for x in targets]
    try:
        with contextlib.ExitStack() as stack:
            files: list[IO[bytes]] = [stack.enter_context(x.open("xb")) for x in drafts]
            yield files
            for file in files:
                file.flush()
                os.fsync(file.fileno())
        for draft, target in zip(drafts, targets, strict=True):
            draft.replace(target)
    finally:
        for draft in drafts:
            with contextlib.suppress(OSError):
                draft.unlink()
