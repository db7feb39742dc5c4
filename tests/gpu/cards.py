"""Emulated cards that tell what they are asked."""

import json
from collections import Counter
from contextlib import contextmanager

from tests import devices


class Card:
    """A server, and the counts of what its device is asked."""

    def __init__(self, server, folder):
        self.server, self._folder = server, folder

    def seen(self):
        path = self._folder / "seen"
        return Counter(json.loads(path.read_text()) if path.exists() else {})

    def counts(self, function, *arguments):
        before = self.seen()
        function(*arguments)
        return self.seen() - before

    @contextmanager
    def hanging(self):
        (self._folder / "hang").touch()
        try:
            yield
        finally:
            (self._folder / "hang").unlink()


@contextmanager
def started(folder, *flags, **env):
    with devices.start("emulated", *flags, env={"EMULATOR_CONTROL": str(folder)} | env) as server:
        yield Card(server, folder)
