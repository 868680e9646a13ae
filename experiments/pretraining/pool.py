"""Training lists from one community: from its whole history and from young slices, with and without channels."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
import pyarrow as pa

import mention_jax as mj
from experiments.pretraining.communities import load_corpus
from mention_jax.features.user_embeddings import UserEmbeddings
from mention_jax.models.live_hmnn.examples import COMPLETE, TRAINING_LIST_SIZE, Examples, build_examples
from mention_jax.models.live_hmnn.lists import RETRIEVED_COUNT, Inputs
from mention_jax.store.building import build_history
from mention_jax.store.split import Split

_TRUNCATED_FRACTION = 0.25


class Slice(NamedTuple):
    query_count: int  # of its history; 0 for all
    sample_size: int
    dropped_columns: tuple[str, ...] = ()


_NO_REPLIES, _NO_THREADS = ("reply_to",), ("reply_to", "channel")
_SLICES = (
    Slice(0, 3_000, _NO_REPLIES),
    Slice(3_000, 500),
    Slice(3_000, 500, _NO_THREADS),
    *(Slice(600, 200, columns) for columns in ((), _NO_REPLIES, _NO_REPLIES, _NO_THREADS)),
    *(Slice(100, 100, columns) for columns in ((), (), _NO_REPLIES, _NO_REPLIES, _NO_REPLIES, _NO_THREADS)),
)


class Pool(NamedTuple):
    training: Examples
    calibration: Examples  # of other queries, with every retrieved candidate


_POOL_STRUCTURE = jax.tree.structure(Pool._make([Examples._make([Inputs._make(Inputs._fields), 0, 0, 0])] * 2))


def load_pool(name: str, data_directory: Path, cache_directory: Path) -> Pool:
    """Return a community's pool, and first build it if `cache_directory` lacks it."""
    if not (path := cache_directory / f"pool-{name}.npz").exists():
        np.savez(path, *jax.tree.leaves(build_pool(load_corpus(name, data_directory))))
    with np.load(path) as archive:
        return jax.tree.unflatten(_POOL_STRUCTURE, archive.values())


def build_pool(corpus: mj.Corpus, seed: int = 0) -> Pool:
    """Only the posts before the first validation query, at 70% of the queries, are read."""
    query_rows, rng = corpus.get_query_rows(), np.random.default_rng(seed)
    query_rows = query_rows[: len(query_rows) * 7 // 10]
    pools = []
    for query_count, sample_size, dropped_columns in _SLICES:
        if query_count < len(query_rows):
            first = rng.integers(len(query_rows) - query_count) if query_count else 0
            end_row = query_rows[first + query_count] if query_count else query_rows[-1]
            posts = corpus.take(np.arange(query_rows[first - 1] + 1 if first else 0, end_row)).posts
            for name in dropped_columns:
                posts = posts.set_column(posts.column_names.index(name), name, pa.nulls(len(posts), pa.string()))
            pools.append(_sample_slice(replace(corpus, posts=posts), sample_size, rng))
    return concatenate_pools(pools)


def concatenate_pools(pools: list[Pool]) -> Pool:
    return jax.tree.map(lambda *arrays: np.concatenate(arrays), *pools)


def _sample_slice(corpus: mj.Corpus, sample_size: int, rng: np.random.Generator) -> Pool:
    all_rows, history = corpus.get_query_rows().astype(np.int32), build_history(corpus)
    split = Split(history, "live", all_rows, all_rows[:0], history.size)
    source_rows = all_rows[-4 * sample_size :]
    sampled = rng.permutation(source_rows)[:sample_size]
    held_out_count = len(sampled) // 12
    held_out, rows = sampled[:held_out_count], np.sort(sampled[held_out_count:])
    snapshot_rows = source_rows[np.arange(4) * len(source_rows) // 4]
    embeddings = UserEmbeddings.from_history(history, tuple(snapshot_rows.tolist()))
    is_truncated = rng.random(len(rows)) < _TRUNCATED_FRACTION
    training_parts = [(rows[~is_truncated], COMPLETE), (rows[is_truncated], 0)]
    calibration_parts = [(held_out[index::5], typed) for index, typed in enumerate((COMPLETE, 0, 1, 2, 3))]
    return Pool(
        build_examples(split, embeddings, training_parts, TRAINING_LIST_SIZE, 0),
        build_examples(split, embeddings, calibration_parts, RETRIEVED_COUNT, 0),
    )
