"""Durable writes of files that only their owner can read."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO

from mention_jax.errors import MentionError


@contextmanager
def wrap_write_errors(directory: Path) -> Iterator[None]:
    """Create `directory`, and report an OSError in the block as one line."""
    try:
        directory.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise MentionError(f"cannot write to {directory}: {error.strerror or error}") from error


@contextmanager
def create_file(path: Path) -> Iterator[IO[bytes]]:
    """Yield a new file with the mode 0600, and flush it to the disk at the end."""
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        yield file
        file.flush()
        _sync_descriptor(file.fileno())


@contextmanager
def replace_file(path: Path) -> Iterator[IO[bytes]]:
    """Like `create_file`, but write beside `path` and rename at the end, so that a failure leaves `path` as it was."""
    with TemporaryDirectory(prefix=".mention-jax-", dir=path.parent) as directory:
        with create_file(Path(directory, path.name)) as file:
            yield file
        Path(directory, path.name).replace(path)
    sync_directory(path.parent)


def sync_directory(directory: Path) -> None:
    """Flush a directory's entries. Windows cannot open a directory, and NTFS journals them itself."""
    if sys.platform != "win32":
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            _sync_descriptor(descriptor)
        finally:
            os.close(descriptor)


def _sync_descriptor(descriptor: int) -> None:
    os.fsync(descriptor)
    if sys.platform == "darwin":  # where fsync stops at the drive's cache
        import fcntl
        from contextlib import suppress

        with suppress(OSError):  # network file systems lack it
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
