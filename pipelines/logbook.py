"""A run's log: a line for each decision that a step took."""

import contextlib
import logging
import threading
from collections.abc import Iterator

LOG_FILE = "recon.log"


class _Recorder(logging.Handler):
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
    """Gather what this thread logs below the logger `recon`, at any level.

    What tasks log on a worker is left out, so the log is the same under every executor.
    """
    logger = logging.getLogger("recon")
    levels = [handler.former_level for handler in logger.handlers if isinstance(handler, _Recorder)]
    recorder = _Recorder(levels[0] if levels else logger.level)  # another run in this process may have lowered it
    logger.setLevel(logging.DEBUG)
    logger.addHandler(recorder)
    try:
        yield recorder.lines
    finally:
        logger.removeHandler(recorder)
        if not any(isinstance(handler, _Recorder) for handler in logger.handlers):
            logger.setLevel(recorder.former_level)
