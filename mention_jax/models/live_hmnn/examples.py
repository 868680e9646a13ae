"""Training and validation lists for `live-hmnn`, from complete drafts and from drafts truncated at an @."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from mention_jax.features.user_embeddings import UserEmbeddings
from mention_jax.models.live_hmnn.lists import RETRIEVED_COUNT, CandidateLists, Inputs
from mention_jax.ops.batching import pad_rows
from mention_jax.retrieval.query_batch import QueryBatch
from mention_jax.runtime.arrays import Floats, Ids, Mask, Ragged
from mention_jax.runtime.threads import map_in_threads
from mention_jax.store.split import Split
from mention_jax.text.columns import StringColumn
from mention_jax.text.mentions import find_mention_starts

COMPLETE = -1  # instead of a count of typed letters
_QUERIES_PER_GROUP = 32
_TOP_COUNT, _SAMPLED_COUNT = 24, 16  # retrieved candidates on a training list
TRAINING_LIST_SIZE = _TOP_COUNT + _SAMPLED_COUNT
_MAX_TRAINING_QUERIES = 60_000
_TRUNCATED_FRACTION = 0.25
_SNAPSHOT_COUNT = 6  # of the user embeddings, evenly spaced over the training queries


class Examples(NamedTuple):
    """Each array's first axis is the list."""

    inputs: Inputs
    labels: Mask
    inclusion_probabilities: Floats  # of each candidate being sampled for its list; 0 for padding
    prefix_lengths: Ids


def build_training_examples(split: Split, seed: int) -> Examples:
    """Build the training lists. Candidates are retrieved from earlier posts only, under either protocol."""
    rows = split.train[-_MAX_TRAINING_QUERIES:]
    is_truncated = np.random.default_rng(seed).random(len(rows)) < _TRUNCATED_FRACTION
    snapshot_row_counts = np.unique(rows[np.arange(_SNAPSHOT_COUNT) * len(rows) // _SNAPSHOT_COUNT])
    embeddings = UserEmbeddings.from_history(split.history, tuple(snapshot_row_counts.tolist()))
    parts = [(rows, COMPLETE), (rows[is_truncated], 0)]
    return build_examples(split, embeddings, parts, TRAINING_LIST_SIZE, seed)


def build_validation_examples(split: Split) -> Examples:
    """Build a list for each complete validation query, followed by lists of truncated ones, with 0 to 3 letters."""
    rows = split.validation
    parts = [(rows, COMPLETE), (rows[::2], 0), (rows[1::2], 1), (rows[::3], 2), (rows[1::6], 3)]
    return build_examples(split, split.get_or_compute(compute_latest_embeddings), parts, RETRIEVED_COUNT, 0)


def select_complete(split: Split, validation_examples: Examples) -> Examples:
    return jax.tree.map(lambda array: array[: len(split.validation)], validation_examples)


def compute_latest_embeddings(split: Split) -> UserEmbeddings:
    """Compute two embedding snapshots: before the validation queries, and after the last post."""
    return UserEmbeddings.from_history(split.history, tuple(sorted({split.visible_row_count, split.history.size})))


def build_examples(
    split: Split, embeddings: UserEmbeddings, parts: Sequence[tuple[Ids, int]], list_size: int, seed: int
) -> Examples:
    """Each of `parts` has rows, and the number of letters typed after an @ at which they end, or COMPLETE."""
    rows = np.concatenate([part_rows for part_rows, _ in parts])
    typed_counts = np.concatenate([np.full(len(part_rows), typed_count) for part_rows, typed_count in parts])

    def build_group(indices: np.ndarray) -> Examples:
        rngs = [np.random.default_rng((seed, index)) for index in indices.tolist()]
        queries = QueryBatch.from_rows(split.history, rows[indices])
        targets = list(map(split.get_target_ids, rows[indices]))
        if typed_counts[indices[0]] != COMPLETE:
            queries, targets = _truncate_queries(split, queries, typed_counts[indices[0]], rngs)
        lists = CandidateLists.from_queries(split.history, embeddings, queries)
        columns = []
        for query, (target_ids, rng) in enumerate(zip(targets, rngs, strict=True)):
            labels = (lists.requested.get_row(query)[:, None] == target_ids).any(1)
            selected, inclusion_probabilities = _sample_candidates(labels, list_size, rng)
            positions = lists.starts[query] + np.append(selected, np.arange(len(selected), list_size))
            columns.append(
                (positions, pad_rows(labels[selected], list_size), pad_rows(inclusion_probabilities, list_size))
            )
        positions, labels, inclusion_probabilities = map(np.array, zip(*columns, strict=True))
        inputs = lists.select_inputs(positions).cast_to_float16()
        return Examples(inputs, labels, inclusion_probabilities, queries.filters.prefix_lengths)

    first_example = build_group(np.arange(1))
    examples = jax.tree.map(lambda array: np.empty((len(rows), *array.shape[1:]), array.dtype), first_example)

    def fill_group(indices: np.ndarray) -> None:
        for array, values in zip(jax.tree.leaves(examples), jax.tree.leaves(build_group(indices)), strict=True):
            array[indices] = values

    starts = np.union1d(np.arange(0, len(rows), _QUERIES_PER_GROUP), np.flatnonzero(np.diff(typed_counts)) + 1)
    map_in_threads(fill_group, np.split(np.arange(len(rows)), starts[1:]))
    return examples


def _truncate_queries(
    split: Split, queries: QueryBatch, typed_count: int, rngs: list[np.random.Generator]
) -> tuple[QueryBatch, list[Ids]]:
    """Truncate each post at one of its @ signs. The users mentioned before that sign become `mentioned`.

    Also return each query's targets: with a prefix, only the user being typed.
    """
    history, texts, mentioned, targets, prefixes = split.history, [], [], [], []
    handles = history.users.get_name_lists(history.columns.mentions.take(queries.contexts.query_rows))
    for row, post_handles, rng in zip(queries.contexts.query_rows.tolist(), handles.get_rows(), rngs, strict=True):
        text, target_ids = history.get_cell(row, "text"), split.get_target_ids(row)
        starts = np.array(find_mention_starts(text, post_handles))
        end = starts.min() if rng.random() < 0.5 else rng.choice(starts)
        typed_index = starts.tolist().index(end)
        texts.append(text[:end])
        mentioned.append(target_ids[np.argsort(starts)][np.sort(starts) < end])
        targets.append(target_ids[[typed_index]] if typed_count else target_ids)
        prefixes.append(post_handles[typed_index][:typed_count])
    filters = queries.filters.with_prefixes(StringColumn.from_strings(prefixes))
    texts_column = StringColumn.from_strings(texts)
    return QueryBatch.from_texts(
        history, queries.contexts, texts_column, handles, Ragged.from_rows(mentioned), filters
    ), targets


def _sample_candidates(labels: Mask, list_size: int, rng: np.random.Generator) -> tuple[np.ndarray, Floats]:
    """Select the top candidates and a sample of the rest that includes its targets.

    Return their indices and inclusion probabilities.
    """
    if len(labels) <= list_size:
        return np.arange(len(labels)), np.ones(len(labels), np.float32)
    remaining_count = len(labels) - _TOP_COUNT
    sampled = _TOP_COUNT + np.argsort(rng.random(remaining_count) - labels[_TOP_COUNT:])[:_SAMPLED_COUNT]
    return np.r_[:_TOP_COUNT, sampled], np.repeat(
        np.array([1, _SAMPLED_COUNT / remaining_count], np.float32), [_TOP_COUNT, _SAMPLED_COUNT]
    )
