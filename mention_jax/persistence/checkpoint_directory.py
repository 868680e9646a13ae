"""The directory of checkpoints that belongs to one training run, named by hashes of its data, settings and code."""

import hashlib
import json
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict
from pathlib import Path

from filelock import FileLock, Timeout

from mention_jax.data.corpus import BATCH_ROWS
from mention_jax.errors import MentionError
from mention_jax.models.registry import get_model_class
from mention_jax.models.settings import Settings
from mention_jax.persistence.code_version import compute_code_version
from mention_jax.persistence.manifest import FORMAT_VERSION
from mention_jax.runtime.mapped_tables import iterate_chunks
from mention_jax.store.split import Split


@contextmanager
def open_checkpoint_directory(parent_directory: Path, split: Split, model: str, settings: Settings) -> Iterator[Path]:
    """Yield a locked directory for this split, these settings and this code, and delete it when the block succeeds."""
    directory = parent_directory / f"{compute_fingerprint(split, model, settings)}-{compute_code_version()}"
    directory.mkdir(0o700, parents=True, exist_ok=True)
    with ExitStack() as locks:
        try:
            locks.enter_context(FileLock(directory / "lock", blocking=False))
        except Timeout:
            raise MentionError(f"the same training is already running, with checkpoints in {directory}") from None
        yield directory
        shutil.rmtree(directory)
    with suppress(OSError):  # other runs may have checkpoints there
        parent_directory.rmdir()


def compute_fingerprint(split: Split, model: str, settings: Settings) -> str:
    history, post_columns = split.history, split.history.columns
    profiles = {key: (profile.name, profile.counts) for key, profile in history.catalog.profiles.items()}
    description = [
        FORMAT_VERSION,
        model,
        split.protocol,
        asdict(get_model_class(model).resolve_settings(settings, split)),
        history.users.names,
        history.words.names,
        profiles,
    ]
    digest = hashlib.sha256(json.dumps(description).encode())
    for array in (*post_columns[:-2], *post_columns.mentions, *post_columns.words, split.train):
        digest.update(array.data)  # type: ignore[attr-defined]
    for chunk in iterate_chunks(history.base.raw_columns, BATCH_ROWS):
        digest.update(repr(chunk["reply_to"].drop_null().to_pylist()).encode())
    return f"{model}-v{FORMAT_VERSION}-{digest.hexdigest()[:16]}"
