"""The user's cache directory, for compiled code and the checkpoints of `evaluate`."""

from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryFile

from platformdirs import user_cache_path


def get_cache_directory(name: str) -> Path | None:
    """Return a directory that is private to the user, since whoever can write compiled code can run it, or None."""
    with suppress(OSError):  # a read-only home directory only disables the cache
        user_cache_path("mention_jax").mkdir(0o700, parents=True, exist_ok=True)
        TemporaryFile(dir=user_cache_path("mention_jax")).close()
        return user_cache_path("mention_jax") / name
    return None
