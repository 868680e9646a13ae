"""`model.json`, which names the current state directory. docs/storage.md describes the format."""

import json
import re
from pathlib import Path
from typing import Any

from mention_jax.errors import MentionError
from mention_jax.features.schema import LATEST_FORMAT

Manifest = dict[str, Any]
FORMAT_VERSION = max(3, LATEST_FORMAT)
MANIFEST_NAME, JOURNAL_NAME, CHECKPOINTS_NAME = "model.json", "journal.sqlite", "checkpoints"
REVISION_PATTERN = re.compile(r"state-[0-9a-f]{32}")


def read_manifest(model_directory: Path) -> Manifest:
    path = model_directory / MANIFEST_NAME
    try:
        manifest = json.loads(path.read_bytes())
        is_newer = manifest["version"] > FORMAT_VERSION
        if not is_newer and not REVISION_PATTERN.fullmatch(manifest["revision"]):
            raise ValueError("it names no state")
    except (FileNotFoundError, NotADirectoryError):
        cause = f"{MANIFEST_NAME} is missing" if model_directory.is_dir() else "no such directory"
        if (model_directory / CHECKPOINTS_NAME).is_dir():
            cause = "its training did not finish; run the same train command again"
        raise MentionError(f"no model in {model_directory}: {cause}") from None
    except OSError as error:
        raise MentionError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise MentionError(f"{path} is damaged or is not from mention_jax: {error}") from error
    if is_newer:
        version = manifest["version"]
        raise MentionError(f"the model in {model_directory} has format {version}, from a newer mention_jax; upgrade")
    return {"save_id": manifest["revision"], "journal": None} | manifest
