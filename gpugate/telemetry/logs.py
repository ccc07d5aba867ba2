"""One JSON object a line. Escaping keeps users' text from forging lines, and repeats are counted, not printed."""

import logging
from collections import OrderedDict

import orjson

from gpugate.objects import format_micro_time

QUIET_SECONDS = 300
_REMEMBERED = 2000
_FIELDS = ("object", "reason", "repeated")


class Unrepeated(logging.Filter):
    """Lets a line through once in five minutes. A change of an object's state is news even if it happened before."""

    def __init__(self) -> None:
        super().__init__()
        self._seen: OrderedDict[str, tuple[str, float, int]] = OrderedDict()

    def filter(self, record: logging.LogRecord) -> bool:
        message = record.getMessage()
        key = getattr(record, "object", message)
        last, printed, skipped = self._seen.pop(key, ("", 0.0, 0))
        repeat = last == message and record.created - printed < QUIET_SECONDS
        self._seen[key] = (message, printed, skipped + 1) if repeat else (message, record.created, 0)
        if len(self._seen) > _REMEMBERED:
            self._seen.popitem(last=False)
        if skipped and last == message:
            record.repeated = skipped
        return not repeat


class JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": format_micro_time(record.created),
            "level": record.levelname.lower(),
            "message": record.getMessage().encode(errors="replace").decode(),
            **{field: getattr(record, field) for field in _FIELDS if hasattr(record, field)},
        }
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return orjson.dumps(line).decode()


def start_logs(level: str) -> None:
    handler = logging.StreamHandler()
    handler.addFilter(Unrepeated())
    handler.setFormatter(JsonLines())
    logging.basicConfig(level=level.upper(), handlers=[handler])
