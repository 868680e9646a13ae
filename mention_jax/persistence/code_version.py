"""The version of the code that computes a result, so that a checkpoint or a cached run of other code is not reused."""

from functools import cache
from hashlib import sha256
from importlib.metadata import version
from pathlib import Path

_LIBRARIES = ("flax", "jax", "numba", "numpy", "optax", "scikit-learn", "scipy")


@cache
def compute_code_version(package_directory: Path = Path(__file__).parent.parent) -> str:
    """Return a hash of the package's source and of the numerical libraries' versions."""
    sources = b"".join(map(Path.read_bytes, sorted(package_directory.rglob("*.py"))))
    return sha256(sources + " ".join(map(version, _LIBRARIES)).encode()).hexdigest()[:12]
