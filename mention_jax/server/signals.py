"""SIGHUP, which by default would end the process."""

import signal
from collections.abc import Callable


def handle_hangup(callback: Callable[[], object]) -> None:
    if hasattr(signal, "SIGHUP"):  # Windows has none
        signal.signal(signal.SIGHUP, lambda *_: callback())
