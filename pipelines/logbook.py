"""Recording a run's log, which has a line for each decision that a step took."""

import contextlib
import logging
import threading
from collections.abc import Iterator

LOG_FILE = "recon.log"
"""The log's name in the output folder."""


class _Recorder(logging.Handler):
    """Keeps the messages of the thread that made it."""

    def __init__(self, former_level: int) -> None:
        super().__init__()
        self.former_level = former_level
        self.lines: list[str] = []
        self.thread = threading.get_ident()

    def emit(self, record: logging.LogRecord) -> None:
        if record.thread == self.thread:
            self.lines.append(record.getMessage())


@contextlib.contextmanager
def record_log() -> Iterator[list[str]]:
    """Yield a list that gathers what this thread logs below the logger `recon`, at any level.

    What tasks log on a worker is not recorded, so that the log is the same under every executor.
    """
    logger = logging.getLogger("recon")
    others = _find_recorders(logger)  # another run in this process has already lowered the level
    recorder = _Recorder(others[0].former_level if others else logger.level)
    logger.setLevel(logging.DEBUG)
    logger.addHandler(recorder)
    try:
        yield recorder.lines
    finally:
        logger.removeHandler(recorder)
        if not _find_recorders(logger):
            logger.setLevel(recorder.former_level)


def _find_recorders(logger: logging.Logger) -> list[_Recorder]:
    return [handler for handler in logger.handlers if isinstance(handler, _Recorder)]
