"""Builds a history from a corpus, a chunk of posts at a time."""

from collections.abc import Iterable
from zlib import crc32

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mention_jax.data.corpus import BATCH_ROWS, Corpus
from mention_jax.runtime.arrays import Ragged, allocate_with_spare
from mention_jax.runtime.mapped_tables import iterate_chunks
from mention_jax.runtime.progress import track_rows
from mention_jax.store.catalog import Catalog
from mention_jax.store.columns import PostColumns, compute_post_scopes
from mention_jax.store.history import RAW_SCHEMA, Base, History
from mention_jax.store.indexing import build_index
from mention_jax.text.columns import StringColumn, StringLists
from mention_jax.text.tokens import preprocess_texts, tokenize_column


def build_history(corpus: Corpus, quiet: bool = True) -> History:
    """Ids follow the order of appearance. Those of public posts come first, so that private posts do not move them."""
    posts, catalog = corpus.posts, Catalog()
    if pc.any(posts["private"]).as_py():
        for chunk in iterate_chunks(posts, BATCH_ROWS):
            _encode_posts(chunk.filter(pc.invert(chunk["private"])), catalog)
        catalog.users.add_all(handle for handle, profile in corpus.profiles.items() if not profile.is_private)
    chunks = track_rows(iterate_chunks(posts, BATCH_ROWS), "Tokenizing", len(posts), quiet)
    post_columns = concatenate_columns((_encode_posts(chunk, catalog) for chunk in chunks), len(posts))
    catalog.add_directory(corpus.directory)
    return index_posts(posts.select(RAW_SCHEMA.names), post_columns, catalog, quiet)


def index_posts(raw_columns: pa.Table, post_columns: PostColumns, catalog: Catalog, quiet: bool = True) -> History:
    row_count = raw_columns.num_rows
    id_keys = np.arange(row_count, dtype=np.uint64)
    id_keys |= post_columns.digests[:row_count].astype(np.uint64) << np.uint64(32)
    id_keys.sort()
    index = build_index(post_columns, row_count, catalog.count_ids(), catalog.find_listed_users(), quiet)
    return History(Base(raw_columns, id_keys, index), catalog)


def concatenate_columns(chunks: Iterable[PostColumns], row_count: int) -> PostColumns:
    """Return `chunks` end to end, with spare capacity and with each row as its own ordinal."""
    dtypes = (np.float64, np.int32, np.int32, np.int32, np.int32, np.uint32)
    scalars = [allocate_with_spare(row_count, dtype) for dtype in dtypes]
    offsets = [allocate_with_spare(row_count + 1, np.int64) for _ in range(2)]
    parts, start = (list[np.ndarray](), list[np.ndarray]()), 0
    for chunk in chunks:
        end = start + len(chunk.times)
        for column, values in zip(
            scalars, chunk._replace(ordinals=np.arange(start, end, dtype=np.int32)), strict=False
        ):
            column[start:end] = values
        for column, values, lists in zip(offsets, parts, (chunk.mentions, chunk.words), strict=True):
            column[start : end + 1] = column[start] + lists.offsets
            values.append(lists.values)
        start = end
    ragged = []
    for column, values in zip(offsets, parts, strict=True):
        joined, end = allocate_with_spare(column[row_count], np.int32), column[row_count]
        while values:  # each part is freed once it is copied
            part = values.pop()
            joined[end - len(part) : end], end = part, end - len(part)
        ragged.append(Ragged(column, joined))
    return PostColumns._make((*scalars, *ragged))


def _encode_posts(posts: pa.Table, catalog: Catalog) -> PostColumns:
    rows, mentions = np.arange(len(posts), dtype=np.int32), StringLists.from_arrow(posts["mentions"])
    handles = pa.concat_arrays([StringColumn.from_arrow(posts["author"]).to_arrow(), mentions.strings.to_arrow()])
    order = np.argsort(np.r_[rows, np.repeat(rows, np.diff(mentions.offsets))], kind="stable")
    users = np.empty(len(handles), np.int32)
    users[order] = catalog.users.add_column(StringColumn.from_arrow(handles).take(order))
    authors, channels = users[: len(posts)], catalog.channels.add_column(StringColumn.from_arrow(posts["channel"]))
    tokens = tokenize_column(preprocess_texts(StringColumn.from_arrow(posts["text"]), mentions))
    return PostColumns(
        posts["time"].cast(pa.int64()).to_numpy() / 1e6,
        rows,
        authors,
        channels,
        compute_post_scopes(authors, channels, posts["private"].to_numpy()),
        np.fromiter(map(crc32, posts["id"].cast(pa.binary()).to_numpy()), np.uint32),
        Ragged(mentions.offsets, users[len(posts) :].copy()),
        Ragged(tokens.offsets, catalog.words.add_column(tokens.strings)),
    )
