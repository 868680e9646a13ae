"""Numba's decorators, with a cache that cannot go stale."""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import numba

from mention_jax.runtime.user_cache import get_cache_directory

_PACKAGE_DIRECTORY = Path(__file__).parent.parent
_COMPILED_PACKAGES = ("runtime", "text", "store", "features", "retrieval", "training", "models")


@cache
def find_cache_directory() -> str:
    """Return a writable directory that is named by a hash of the compiled sources, or "" if there is none.

    Numba checks only a function's own file, so it would keep a callee or a constant that another file has changed.
    """
    paths = sorted(path for name in _COMPILED_PACKAGES for path in (_PACKAGE_DIRECTORY / name).rglob("*.py"))
    name = f"numba-{sha256(b''.join(map(Path.read_bytes, paths))).hexdigest()[:16]}"
    with suppress(OSError):
        directory = Path(os.environ.get("NUMBA_CACHE_DIR") or _PACKAGE_DIRECTORY / "__pycache__", name)
        directory.mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=directory).close()
        return str(directory)
    return str(get_cache_directory(name) or "")


def compiled(function: Callable[..., Any], **options: Any) -> Any:
    """Compile `function` at its first call. It releases the interpreter lock, so threads can run it in parallel."""
    default_directory, numba.config.CACHE_DIR = numba.config.CACHE_DIR, find_cache_directory()  # type: ignore[attr-defined]
    dispatcher = numba.njit(cache=bool(find_cache_directory()), nogil=True, error_model="numpy", **options)(function)
    numba.config.CACHE_DIR = default_directory  # type: ignore[attr-defined]
    return dispatcher


# Lets the compiler reorder sums and replace divisions, which changes a result in its last bits.
vectorized = partial(compiled, fastmath={"reassoc", "arcp", "contract", "nsz"})
inlined = partial(compiled, forceinline=True)  # for helpers in inner loops
