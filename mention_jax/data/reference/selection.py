"""Selects a reference corpus's posts and targets from its records, and verifies the result against a digest."""

import csv
from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import UTC
from hashlib import sha256
from pathlib import Path
from zlib import crc32

import msgspec
import pyarrow as pa

from mention_jax.data.corpus import Corpus
from mention_jax.data.reference.readers import READERS, Record
from mention_jax.data.spec import Spec
from mention_jax.data.tables.posts import build_corpus
from mention_jax.errors import MentionError


def build_reference_corpus(paths: Sequence[Path], name: str, spec: Spec) -> Corpus:
    if spec.reference not in READERS:
        raise MentionError(f"reference must be one of {', '.join(READERS)}; got {spec.reference!r}")
    hint = f"it needs one clone of {spec.repository} at commit {spec.commit}; {spec.reference}_full reads any version"
    if len(paths) > 1 or spec.format or spec.columns:
        raise MentionError(f"{name} takes no format, columns or further data: {hint}")
    try:
        records = select_records(READERS[spec.reference](paths[0], spec), spec)
    except (KeyError, TypeError, ValueError, csv.Error) as error:  # MentionError is a ValueError
        raise MentionError(f"cannot rebuild {name} ({error}): {hint}") from None
    if (digest := compute_digest(records)) != spec.sha256:
        raise MentionError(f"the {len(records):,} posts of {name} have the digest {digest}, not {spec.sha256}: {hint}")
    columns = {field: [getattr(record, field) for record in records] for field in Record._fields}
    return build_corpus(pa.table(columns), name)


def select_records(records: Iterable[Record], spec: Spec) -> list[Record]:
    """Return the queries and a sample of the other posts, by time and id, with lower-case handles and UTC times.

    A target is another author, or a user with `spec.min_mentions`. Of the records with one id, the first counts.
    """
    by_id: dict[str, Record] = {}
    for id, author, time, text, mentions, channel in records:
        others = [handle for handle in dict.fromkeys(map(str.lower, mentions)) if handle != author.lower()]
        by_id.setdefault(id, Record(id, author.lower(), time.astimezone(UTC), text, others, channel))
    users = {record.author for record in by_id.values()}
    if spec.min_mentions:
        counts = Counter(handle for record in by_id.values() for handle in record.mentions)
        users |= {handle for handle, count in counts.items() if count >= spec.min_mentions}
    selected = (
        record._replace(mentions=targets)
        for record in by_id.values()
        if (targets := [handle for handle in record.mentions if handle in users])
        or crc32(record.id.encode()) < spec.sample * 2**32
    )
    return sorted(selected, key=lambda record: (record.time, record.id))


def compute_digest(records: Sequence[Record]) -> str:
    """Return the SHA-256 of `records` as compact JSON: an array of arrays, with times in RFC 3339."""
    return sha256(msgspec.json.encode(records)).hexdigest()
