"""A user directory as JSON in a Parquet file's key-value metadata, so that an export of posts is one file."""

from itertools import count, takewhile

import msgspec

from mention_jax.data.directory import Directory
from mention_jax.data.sources import Source
from mention_jax.data.tables.files import open_parquet
from mention_jax.errors import MentionError

_KEY = b"mention_jax.directory.%d"
_PART_SIZE = 1 << 25  # Arrow refuses a value of over 100 MB


def encode_directory(directory: Directory) -> dict[bytes, bytes]:
    encoded = msgspec.json.encode(directory)
    starts = range(0, len(encoded), _PART_SIZE)
    return {_KEY % index: encoded[start : start + _PART_SIZE] for index, start in enumerate(starts)}


def read_directory(source: Source) -> Directory:
    """Return the directory of a Parquet file, which is empty unless `serve --export` wrote the file."""
    with open_parquet(source) as parquet:
        metadata = parquet.metadata.metadata or {}
    encoded = b"".join(takewhile(bool, (metadata.get(_KEY % index, b"") for index in count())))
    try:
        return msgspec.json.decode(encoded or b"{}", type=Directory)
    except msgspec.DecodeError as error:
        raise MentionError(f"the user directory in its metadata is damaged: {error}") from None
