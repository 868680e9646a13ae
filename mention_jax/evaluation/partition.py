"""Chooses the test posts of a corpus: by the protocol, or by its `split` column."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mention_jax.data.corpus import Corpus
from mention_jax.data.spec import SPLIT_COLUMN
from mention_jax.errors import MentionError

_MIN_QUERIES = 5
_TRAIN, _VALIDATION, _TEST, _UNLABELED = range(4)
_PARTS_BY_LABEL = {"train": _TRAIN, "test": _TEST} | dict.fromkeys(("validation", "valid", "val", "dev"), _VALIDATION)
_IGNORE_HINT = "to ignore the column, read the corpus with --columns=split="


class Partition(NamedTuple):
    test_rows: np.ndarray
    validation_ids: list[str] | None = None  # None leaves the choice to `Split`


def partition_corpus(corpus: Corpus, protocol: str, seed: int) -> Partition:
    query_rows = corpus.get_query_rows()
    if SPLIT_COLUMN in corpus.posts.column_names:
        return _read_partition(corpus, query_rows, protocol)
    if len(query_rows) < _MIN_QUERIES:
        raise MentionError(
            f"evaluation needs {_MIN_QUERIES} posts with mentions; {corpus.source} has {len(query_rows)}"
        )
    train_query_count = len(query_rows) * 8 // 10
    if protocol == "live":
        return Partition(np.arange(query_rows[train_query_count], len(corpus)))
    return Partition(np.random.default_rng(seed).permutation(query_rows)[train_query_count:])


def _read_partition(corpus: Corpus, query_rows: np.ndarray, protocol: str) -> Partition:
    labels, ids = pc.utf8_lower(corpus.posts[SPLIT_COLUMN]), corpus.posts["id"]
    if unknown := set(pc.unique(labels).drop_null().to_pylist()) - _PARTS_BY_LABEL.keys():
        raise MentionError(f"split must be train, validation or test, not {min(unknown)!r}; {_IGNORE_HINT}")
    label_indices = pc.index_in(labels, pa.array(list(_PARTS_BY_LABEL), labels.type)).fill_null(-1).to_numpy()
    parts = np.array([*_PARTS_BY_LABEL.values(), _UNLABELED])[label_indices]
    query_parts = parts[query_rows]
    if len(unlabeled := query_rows[query_parts == _UNLABELED]):
        raise MentionError(f"the post {ids[unlabeled[0]].as_py()!r} has mentions but no split; {_IGNORE_HINT}")
    for label in ("train", "test"):
        if _PARTS_BY_LABEL[label] not in query_parts:
            raise MentionError(f"no post with mentions has the split {label!r}; {_IGNORE_HINT}")
    validation_ids = ids.take(query_rows[query_parts == _VALIDATION]).to_pylist() or None
    test_rows = np.flatnonzero(parts == _TEST)
    if protocol == "paper":
        return Partition(test_rows, validation_ids)
    labeled_rows = np.flatnonzero(parts != _UNLABELED)
    if len(misordered := labeled_rows[1:][np.diff(parts[labeled_rows]) < 0]):
        raise MentionError(
            "the live protocol needs the splits train, validation and test in time order, but the post "
            f"{ids[misordered[0]].as_py()!r} follows one of a later split; use protocol='paper' for this split"
        )
    return Partition(np.arange(test_rows[0], len(corpus)), validation_ids)
