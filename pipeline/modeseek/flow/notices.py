"""Warnings that arise on a worker, whose own log no user sees."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_kept: ContextVar[list[str] | None] = ContextVar("notices", default=None)


@contextmanager
def keeping_notices() -> Iterator[list[str]]:
    """Keep what this thread logs, for the driver to log in its place."""
    notices: list[str] = []
    token = _kept.set(notices)
    try:
        yield notices
    finally:
        _kept.reset(token)


def _keep(record: logging.LogRecord) -> bool:
    if (notices := _kept.get()) is not None:
        notices.append(record.getMessage())
    return notices is None


logging.getLogger("modeseek").addFilter(_keep)
