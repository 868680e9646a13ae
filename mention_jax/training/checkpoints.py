"""The checkpoint of a run in progress: one file of host arrays, which restores on any number of devices."""

import json
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import jax
import numpy as np

from mention_jax.errors import MentionError
from mention_jax.runtime.files import replace_file, wrap_write_errors


def save_checkpoint(path: Path, arrays: Any, position: dict[str, Any]) -> None:
    """Replace the checkpoint atomically."""
    with wrap_write_errors(path.parent), replace_file(path) as file:
        np.savez(file, *jax.tree.leaves(arrays), position=json.dumps(position))


def restore_checkpoint(path: Path, target: Any) -> tuple[Any, dict[str, Any]] | None:
    """Return the arrays, in the tree structure of `target`, and the position; or None if there is no checkpoint."""
    if not path.exists():
        return None
    target_leaves, structure = jax.tree.flatten(target)
    try:
        with np.load(path, allow_pickle=False) as archive:
            leaves = [archive[f"arr_{index}"] for index in range(len(target_leaves))]
            return jax.tree.unflatten(structure, leaves), json.loads(archive["position"].item())
    except (OSError, ValueError, KeyError, EOFError, BadZipFile) as error:
        raise MentionError(f"the checkpoint {path} is damaged; delete it to start again") from error
