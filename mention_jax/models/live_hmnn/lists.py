"""The network's inputs for a batch of queries, built in one call of compiled code. Training and serving share it."""

from typing import Any, NamedTuple

import numpy as np

from mention_jax.features import conversation, graph, knn, phrases, post_memory, schema, user_profiles, word_memory
from mention_jax.features.candidate_features import FeatureInputs, compute_candidate_features
from mention_jax.features.community import compute_interval
from mention_jax.features.user_embeddings import (
    NARROW_PEER_GROUP,
    UserEmbeddings,
    compute_peer_weights,
    write_affinities,
    write_topic_affinities,
)
from mention_jax.features.user_index import ABSENT_INDEX
from mention_jax.features.word_memory import Spellings, select_expanded_terms
from mention_jax.ops.batching import allocate_aligned
from mention_jax.retrieval.candidates import add_to_prior, compute_prior, retrieve_users
from mention_jax.retrieval.eligibility import Eligibility, build_user_filter
from mention_jax.retrieval.filters import ANY_USER
from mention_jax.retrieval.query_batch import QueryBatch
from mention_jax.runtime.arrays import Floats, Ids, Offsets, Ragged, get_row
from mention_jax.runtime.jit import compiled
from mention_jax.store.context import NO_ROW, get_context
from mention_jax.store.history import History
from mention_jax.text.columns import StringLists

RETRIEVED_COUNT = 128
LIST_SIZE = 32
_TOPIC_COLUMN, _PROFILE_COLUMN = (int(schema.AFFINITIES.columns[name].min()) for name in ("topic_cosines", "profile"))
_BLOCKS = [feature.name for feature in schema.CANDIDATE_FEATURES.features]
_PRIOR_SOURCES = (  # the weight, block and column of each feature that this model adds to the retrieval score
    (1.0, _BLOCKS.index("conversation"), conversation.INVERSE_SPEAKER_RANK),
    (1.5, _BLOCKS.index("graph"), graph.MENTIONED_BY_PEERS),
    (1.0, _BLOCKS.index("graph"), graph.MENTIONED_WITH_CONTACTS),
    (1.0, _BLOCKS.index("graph"), graph.MENTIONED_WITH_RELEVANT),
    (2.0, _BLOCKS.index("peers"), knn.WEEKS),
    (2.0, _BLOCKS.index("paced_knn"), knn.PACED_SHAPE[1] + 1),
)


class Inputs(NamedTuple):
    """The network's inputs. `schema` declares the last axis of each.

    A candidate feature x is stored as log(1 + 1000 x). The network rounds floats to the precision of float16, so
    `cast_to_float16` changes no score.
    """

    features: Any  # [candidates, CANDIDATE_FEATURES]
    affinities: Any  # [candidates, AFFINITIES]
    slot_features: Any  # [candidates, slots, SLOT_FEATURES]
    word_counts: Any  # [candidates, words, WORD_COUNTS]
    word_features: Any  # [words, WORD_FEATURES]
    feature_maxima: Any  # [CANDIDATE_FEATURES]: over all users but the author, independent of the candidates
    author_features: Any  # [CANDIDATE_FEATURES]
    draft_features: Any  # [DRAFT_FEATURES]

    def cast_to_float16(self) -> "Inputs":
        """Halve the size, so that a corpus's examples fit in memory. NumPy's cast is too slow for serving."""
        return Inputs(*(array.astype(np.float16) if array.dtype == np.float32 else array for array in self))


class CandidateLists(NamedTuple):
    """Each query's candidates, in consecutive lists of LIST_SIZE. A position counts candidates across all lists.

    A query's first RETRIEVED_COUNT positions have the users retrieved for its prefix, so that no other filter
    changes a probability. Other requested users follow. Padding is the unknown user.
    """

    inputs: Inputs  # the first axis is the list; there may be unused lists at the end
    users: Ids  # by position
    memory_rows: Ids  # [positions, slots]
    starts: Offsets  # [queries + 1]: each query's first position
    retrieved_counts: Ids  # by query
    requested: Ragged  # by query: its given candidates, or the users retrieved within its filters
    requested_positions: Offsets  # for each of `requested.values`

    @classmethod
    def from_queries(cls, history: History, embeddings: UserEmbeddings, queries: QueryBatch) -> "CandidateLists":
        filters, count = queries.filters, min(max(queries.k, RETRIEVED_COUNT), len(history.users))
        is_filtered = (np.diff(filters.excluded.offsets) > 0) | (filters.member_modes != ANY_USER)
        needs_second_retrieval = ~filters.has_candidates & (is_filtered | (count > RETRIEVED_COUNT))
        extra_counts = np.where(needs_second_retrieval, count, np.diff(filters.candidates.offsets))
        list_count = int((-(-(RETRIEVED_COUNT + extra_counts) // LIST_SIZE)).sum())
        position_count = list_count * LIST_SIZE
        lists = cls(
            inputs=allocate_inputs(list_count),
            users=np.zeros(position_count, np.int32),
            memory_rows=np.empty((position_count, post_memory.SLOT_COUNT), np.int32),
            starts=np.zeros(queries.size + 1, np.int64),
            retrieved_counts=np.empty(queries.size, np.int32),
            requested=Ragged(np.zeros(queries.size + 1, np.int64), np.empty(position_count, np.int32)),
            requested_positions=np.empty(position_count, np.int64),
        )
        _fill_lists(
            lists,
            queries.build_feature_inputs(history),
            Eligibility.from_queries(history, queries),
            Spellings.from_texts(history.words, queries.texts, queries.tokens, queries.words),
            queries.tokens,
            embeddings,
            needs_second_retrieval * count,
            schema.CANDIDATE_FEATURES.block_widths,
        )
        for array in (lists.inputs.features, lists.inputs.feature_maxima, lists.inputs.author_features):
            used_lists = array[: lists.starts[-1] // LIST_SIZE]
            used_lists *= 1_000
            used_lists += 1
            np.log(used_lists, out=used_lists)  # several times faster than log1p, and than Numba's log
        requested_count = lists.requested.offsets[-1]
        return lists._replace(
            requested=Ragged(lists.requested.offsets, lists.requested.values[:requested_count]),
            requested_positions=lists.requested_positions[:requested_count],
        )

    def select_inputs(self, positions: np.ndarray) -> Inputs:
        """Return a list for each row of `positions`. A row's positions must belong to one query."""
        lists, offsets = np.divmod(positions, LIST_SIZE)
        candidate_arrays = (array[lists, offsets] for array in self.inputs[:4])
        return Inputs(*candidate_arrays, *(array[lists[:, 0]] for array in self.inputs[4:]))


def allocate_inputs(list_count: int) -> Inputs:
    """Allocate zeroed inputs for `list_count` lists, in the shapes that the schema gives."""
    feature_count = schema.CANDIDATE_FEATURES.width

    def allocate_array(*shape: int, dtype: type[np.generic] = np.float32) -> np.ndarray:
        return allocate_aligned((list_count, *shape), dtype)

    return Inputs(
        features=allocate_array(LIST_SIZE, feature_count),
        affinities=allocate_array(LIST_SIZE, schema.AFFINITIES.width),
        slot_features=allocate_array(LIST_SIZE, post_memory.SLOT_COUNT, schema.SLOT_FEATURES.width),
        word_counts=allocate_array(LIST_SIZE, word_memory.WORD_COUNT, schema.WORD_COUNTS.width, dtype=np.uint8),
        word_features=allocate_array(word_memory.WORD_COUNT, schema.WORD_FEATURES.width),
        feature_maxima=allocate_array(feature_count),
        author_features=allocate_array(feature_count),
        draft_features=allocate_array(schema.DRAFT_FEATURES.width),
    )


def occlude_labels(copies: Inputs) -> list[str]:
    """Return the labels of a candidate's nonzero features and affinities, and zero label n's columns in copy n + 1.

    `copies` is one list that repeats that candidate.
    """
    arrays = (
        (schema.CANDIDATE_FEATURES, copies.features),
        (schema.AFFINITIES, copies.affinities),
        (schema.WORD_COUNTS, copies.word_counts),
    )
    labels = list(
        dict.fromkeys(
            label
            for layout, array in arrays[:2]
            for label, columns in layout.label_columns.items()
            if array[0, columns].any()
        )
    )
    for layout, array in arrays:
        for label in layout.label_columns.keys() & labels:
            array[labels.index(label) + 1][..., layout.label_columns[label]] = 0
    return labels


@compiled
def _fill_lists(
    lists: CandidateLists,
    sources: FeatureInputs,
    eligibility: Eligibility,
    spellings: Spellings,
    tokens: StringLists,
    embeddings: UserEmbeddings,
    filtered_counts: Offsets,
    block_widths: tuple[int, ...],
) -> None:
    """Retrieve each query's candidates and write their inputs to `lists`.

    `filtered_counts` is by query: the number of users to retrieve within its filters, or 0 for no second retrieval.
    `block_widths` is an argument because Numba would cache a global's old value. Its length is part of the signature,
    so adding a feature to the schema recompiles this function.
    """
    post_columns, post_index, inputs = sources.columns, sources.post_index, lists.inputs
    for query, filtered_count in enumerate(filtered_counts):
        context, features = get_context(sources.contexts, query), compute_candidate_features(sources, query)
        user_index = features.user_index
        words, local_count = get_row(sources.words, query), user_index.last_index[0] + 1
        phrase_query, author_index = (
            phrases.build_phrase_query(post_index, context, words),
            user_index.local_indices[context.author],
        )
        peer_weights = compute_peer_weights(embeddings, context, user_index.user_ids[:local_count])
        peer_weights[ABSENT_INDEX] = peer_weights[author_index] = 0
        relevance = graph.compute_relevance(features, author_index)
        interval = compute_interval(post_columns.times, features.recent_rows.queries, 500, context.time)
        state = schema.QueryState(
            post_columns,
            post_index,
            context,
            features,
            phrase_query,
            peer_weights,
            relevance,
            interval,
            sources.question_word,
        )
        blocks = schema.compute_feature_blocks(state)
        schema.validate_blocks(blocks, block_widths, local_count)

        prior = compute_prior(features)
        for weight, block, column in _PRIOR_SOURCES:
            add_to_prior(prior, weight, blocks[block][:, column])
        user_filter = build_user_filter(eligibility, query, sources.user_count, np.bool_(False))
        retrieved = requested = retrieve_users(
            sources, query, user_index, prior, user_filter, np.int64(RETRIEVED_COUNT)
        )  # type: ignore[arg-type]
        if eligibility.filters.has_candidates[query]:
            requested = get_row(eligibility.filters.candidates, query)
        elif filtered_count:
            user_filter = build_user_filter(eligibility, query, sources.user_count, np.bool_(True))
            requested = retrieve_users(sources, query, user_index, prior, user_filter, filtered_count)
        _assign_positions(lists, query, retrieved, requested, sources.user_count)
        start, end = lists.starts[query], lists.starts[query + 1]
        users, list_range = lists.users[start:end], slice(start // LIST_SIZE, end // LIST_SIZE)

        authors = np.full(len(users) // LIST_SIZE, context.author, np.int32)
        schema.write_feature_rows(state, blocks, users, inputs.features[list_range].reshape(len(users), -1))
        schema.write_feature_rows(state, blocks, authors, inputs.author_features[list_range])
        _write_maxima(blocks, local_count, author_index, inputs.feature_maxima[list_range])

        rows = lists.memory_rows[start:end]
        post_memory.write_memory_rows(user_index, features.nearest_rows, features.newest_rows, users, rows)
        slot_features = inputs.slot_features[list_range].reshape(
            len(users), post_memory.SLOT_COUNT, post_memory.COLUMN_COUNT
        )
        post_memory.write_slot_features(
            post_columns, context, phrase_query, features.similarities, users, rows, slot_features
        )
        affinities = inputs.affinities[list_range].reshape(len(users), -1)
        write_affinities(embeddings, context, users, affinities[:, :_TOPIC_COLUMN])
        write_topic_affinities(
            embeddings, context, user_index.user_ids, relevance, users, affinities[:, _TOPIC_COLUMN:_PROFILE_COLUMN]
        )
        user_profiles.write_profile_features(
            post_columns, post_index, context, interval, users, affinities[:, _PROFILE_COLUMN:]
        )
        terms = select_expanded_terms(post_index, context, spellings, query, len(words))
        word_counts = inputs.word_counts[list_range].reshape(
            len(users), word_memory.WORD_COUNT, word_memory.COUNT_COLUMNS
        )
        narrow_weights, word_features = peer_weights[:, NARROW_PEER_GROUP], inputs.word_features[list_range]
        word_memory.write_word_memory(
            post_columns, post_index, context, terms, user_index, narrow_weights, users, word_counts, word_features
        )
        schema.write_draft_features(
            state, tokens, query, len(get_row(sources.mentioned, query)), inputs.draft_features[list_range]
        )


@compiled
def _assign_positions(lists: CandidateLists, query: int, retrieved: Ids, requested: Ids, user_count: int) -> None:
    start, offset = lists.starts[query], lists.requested.offsets[query]
    # An open-addressing hash table from a user to their position.
    keys = np.full(4 << int(np.log2(RETRIEVED_COUNT + len(requested))), NO_ROW, np.int32)
    positions, end = np.empty(len(keys), np.int64), start + RETRIEVED_COUNT
    for position, user in enumerate(retrieved, start):
        bucket = knn.find_bucket(keys, user)
        lists.users[position], keys[bucket], positions[bucket] = user, user, position
    for entry_index, requested_id in enumerate(requested, offset):
        user = np.int32(requested_id * (requested_id < user_count))
        bucket = knn.find_bucket(keys, user)
        if keys[bucket] == NO_ROW:
            lists.users[end], keys[bucket], positions[bucket] = user, user, end
            end += 1
        lists.requested.values[entry_index], lists.requested_positions[entry_index] = requested_id, positions[bucket]
    lists.starts[query + 1], lists.requested.offsets[query + 1] = end + -end % LIST_SIZE, offset + len(requested)
    lists.retrieved_counts[query] = len(retrieved)


@compiled
def _write_maxima(blocks: tuple[Floats, ...], local_count: int, author_index: int, rows: Floats) -> None:
    """Fill each of `rows` with each feature's maximum over the local indices other than `author_index`."""
    start = 0
    for block in blocks:
        maxima = np.zeros(block.shape[1], np.float32)
        for local_index in range(local_count):
            if local_index != author_index:
                for column in range(np.uint32(len(maxima))):  # an unsigned index lets the loop vectorize
                    value = block[local_index, column]
                    maxima[column] = value if value > maxima[column] else maxima[column]
        for row in range(len(rows)):
            for column, maximum in enumerate(maxima, start):
                rows[row, column] = maximum
        start += len(maxima)
