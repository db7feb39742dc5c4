"""One line an event, on stderr. No text, whatever its source, can start a line of its own."""

import json
import logging
from datetime import UTC, datetime


class LineFormatter(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        message = super().format(record)
        if self._as_json:
            return json.dumps({"time": time, "level": record.levelname, "message": message})
        escaped = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in message)
        return f"{time} {record.levelname} {escaped}"


def configure(log_format: str = "text", level: int = logging.INFO) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(LineFormatter(log_format == "json"))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("gradwire_server").setLevel(level)
    logging.captureWarnings(True)
