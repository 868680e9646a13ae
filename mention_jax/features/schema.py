"""The feature schema of `live-hmnn`. Column offsets, ablation masks, explanations and migrations derive from it.

To add a candidate feature, compute it in a module of its own, declare it in CANDIDATE_FEATURES with the next format
number as `since`, and return it at the same position from `compute_feature_blocks`.
The rows of stored weights follow the order of the features and of their entries, so never reorder existing ones.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from mention_jax.features import (
    community,
    conversation,
    graph,
    interactions,
    knn,
    mention_counts,
    name_matches,
    phrases,
    post_memory,
    recent_posts,
    term_statistics,
    user_embeddings,
    user_profiles,
    word_memory,
)
from mention_jax.features.candidate_features import CandidateFeatures
from mention_jax.features.interactions import InteractionType
from mention_jax.runtime.arrays import NO_IDS, Floats, Ids
from mention_jax.runtime.jit import compiled
from mention_jax.store.columns import PostColumns
from mention_jax.store.context import NO_ROW, QueryContext
from mention_jax.store.postings import PostIndex
from mention_jax.text.columns import StringLists


class Feature(NamedTuple):
    """A named block of columns. The values of `groups` and `labels` are NumPy indices into an array of `shape`."""

    name: str
    shape: tuple[int, ...]
    groups: Mapping[str, Any] = {}  # by `--without` value: the entries that the ablation zeroes
    labels: Mapping[str, Any] = {}  # by user-facing label: the entries that an explanation occludes
    since: int = 1  # the model format that added the feature; older models get zero weights for it


class Layout:
    """The last axis of one network input: its features, flattened and concatenated in order."""

    def __init__(self, *features: Feature) -> None:
        self.features = features
        self.block_widths = tuple(int(np.prod(feature.shape)) for feature in features)
        self.width = sum(self.block_widths)
        self.column_formats = np.repeat([feature.since for feature in features], self.block_widths)
        blocks = np.split(np.arange(self.width), np.cumsum(self.block_widths)[:-1])
        # By feature name: the column of each entry, in the feature's shape.
        self.columns = {
            feature.name: block.reshape(feature.shape) for feature, block in zip(features, blocks, strict=True)
        }
        self.label_columns: dict[str, np.ndarray] = {}
        for feature in features:
            for label, index in feature.labels.items():
                self.label_columns[label] = np.append(
                    self.label_columns.get(label, NO_IDS), self.columns[feature.name][index]
                )

    def build_mask(self, without: str) -> Floats:
        """Return [width], with 0 in the columns of the group `without` and 1 elsewhere."""
        mask = np.ones(self.width, np.float32)
        for feature in self.features:
            mask[self.columns[feature.name][feature.groups.get(without, slice(0))]] = 0
        return mask


_ALL, _DECAYED_HORIZONS = np.s_[...], np.s_[:, knn.WEEKS :]
USES_WORDS, MENTIONED_WITH_WORDS = "they use the draft's words", "mentioned beside the draft's words"
WROTE_SIMILAR, MENTIONED_IN_SIMILAR = "wrote similar posts", "mentioned in similar posts"
IN_PARENT = "part of the post replied to"
MENTIONED_BY_AUTHOR = "the author has mentioned them"
MENTIONED_AUTHOR = "they have mentioned the author"
POSTED_IN_CHANNEL = "posted in this channel"
IN_CONVERSATION = "part of the current conversation"
NAME_IN_DRAFT = "their name is in the draft"
MENTIONED_LATELY = "mentioned lately"
POSTED_LATELY = "posted lately"

CANDIDATE_FEATURES = Layout(
    Feature(
        "interactions",
        (interactions.TYPE_COUNT, interactions.COLUMN_COUNT),
        groups={"time": np.s_[:, interactions.COUNT + 1 :], "ties": np.s_[: InteractionType.MENTIONED_WITH_AUTHOR + 1]},
        labels={
            MENTIONED_BY_AUTHOR: InteractionType.MENTIONED_BY_AUTHOR,
            MENTIONED_AUTHOR: InteractionType.MENTIONED_AUTHOR,
            "mentioned together with the author": InteractionType.MENTIONED_WITH_AUTHOR,
            "mentioned together with someone in the draft": InteractionType.MENTIONED_WITH_DRAFT_USER,
            POSTED_IN_CHANNEL: InteractionType.POSTED_IN_CHANNEL,
            "mentioned in this channel": InteractionType.MENTIONED_IN_CHANNEL,
            MENTIONED_LATELY: InteractionType.MENTIONED_ANYWHERE,
            POSTED_LATELY: InteractionType.POSTED_ANYWHERE,
        },
    ),
    Feature(
        "term_statistics",
        (term_statistics.RELATION_COUNT, term_statistics.COLUMN_COUNT),
        groups={"time": np.s_[:, term_statistics.RECENT_SHARE], "ties": term_statistics.MENTIONED_BY_AUTHOR},
        labels={USES_WORDS: term_statistics.WROTE, MENTIONED_WITH_WORDS: np.s_[term_statistics.MENTIONED :]},
    ),
    Feature(
        "knn",
        (len(knn.RELATIONS), len(knn.HORIZONS), 2),
        groups={
            "memories": _ALL,
            "time": _DECAYED_HORIZONS,
            "ties": [knn.WROTE_TO_AUTHOR, knn.MENTIONED_BY_AUTHOR, knn.MENTIONED_WITH_AUTHOR],
        },
        labels={WROTE_SIMILAR: np.s_[: knn.MENTIONED], MENTIONED_IN_SIMILAR: np.s_[knn.MENTIONED :]},
    ),
    Feature("name_matches", (name_matches.COLUMN_COUNT,), labels={NAME_IN_DRAFT: _ALL}),
    Feature("parent", (2,), labels={IN_PARENT: _ALL}),
    Feature("user_totals", (2,)),
    Feature(
        "phrases",
        (phrases.RELATION_COUNT, len(knn.HORIZONS), phrases.COLUMN_COUNT),
        groups={"memories": _ALL, "time": _DECAYED_HORIZONS, "ties": phrases.MENTIONED_BY_AUTHOR},
        labels={WROTE_SIMILAR: phrases.WROTE, MENTIONED_IN_SIMILAR: np.s_[phrases.MENTIONED :]},
        since=2,
    ),
    Feature(
        "peers",
        (user_embeddings.PEER_GROUP_COUNT, len(knn.HORIZONS)),
        groups={"memories": _ALL, "time": _DECAYED_HORIZONS, "ties": _ALL, "circles": _ALL},
        labels={"mentioned in similar posts by the author's peers": _ALL},
        since=2,
    ),
    Feature(
        "conversation",
        (conversation.COLUMN_COUNT,),
        groups={"time": _ALL, "ties": np.s_[conversation.MENTIONED_BY_AUTHOR :]},
        labels={IN_CONVERSATION: _ALL},
        since=3,
    ),
    Feature(
        "graph",
        (graph.COLUMN_COUNT,),
        groups={"ties": np.s_[: graph.MENTIONED_BY_PEERS + 1], "circles": graph.MENTIONED_BY_PEERS},
        labels={
            "connected through other people": np.s_[: graph.MENTION_SHARE],
            MENTIONED_LATELY: graph.MENTION_SHARE,
        },
        since=3,
    ),
    Feature(
        "recent_posts",
        (recent_posts.SOURCE_COUNT, recent_posts.COLUMN_COUNT),
        groups={"memories": _ALL, "time": _ALL, "ties": [recent_posts.AUTHOR_QUERIES, recent_posts.MENTIONS_OF_AUTHOR]},
        labels={
            MENTIONED_BY_AUTHOR: recent_posts.AUTHOR_QUERIES,
            IN_CONVERSATION: recent_posts.CONVERSATION,
            MENTIONED_AUTHOR: recent_posts.MENTIONS_OF_AUTHOR,
        },
        since=3,
    ),
    Feature(
        "paced_knn",
        knn.PACED_SHAPE,
        groups={"memories": _ALL, "time": _ALL},
        labels={WROTE_SIMILAR: 0, MENTIONED_IN_SIMILAR: 1},
        since=3,
    ),
)
AFFINITIES = Layout(
    Feature(
        "embedding_cosines",
        user_embeddings.AFFINITY_SHAPE,
        groups={"ties": _ALL, "circles": _ALL},
        labels={"how close their circles are to the author's": _ALL},
        since=2,
    ),
    Feature(
        "topic_cosines",
        user_embeddings.AFFINITY_SHAPE,
        groups={"ties": _ALL, "circles": _ALL},
        labels={"connected through other people": _ALL},
        since=3,
    ),
    Feature(
        "profile",
        (user_profiles.RELATION_COUNT, user_profiles.COLUMN_COUNT),
        groups={"time": np.s_[:, user_profiles.NEWEST_AGE : user_profiles.SAME_CHANNEL]},
        since=3,
    ),
)
SLOT_FEATURES = Layout(
    Feature(
        "post_properties",
        (post_memory.UNIGRAM_OVERLAP,),  # the columns before the overlaps
        groups={
            "memories": _ALL,
            "time": post_memory.AGE_COLUMNS,
            "ties": [post_memory.BY_AUTHOR, post_memory.MENTIONS_AUTHOR],
        },
    ),
    Feature("post_overlaps", (post_memory.COLUMN_COUNT - post_memory.UNIGRAM_OVERLAP,), {"memories": _ALL}, since=2),
)
_COUNT_GROUPS = {
    "words": _ALL,
    "time": np.delete(np.arange(word_memory.COUNT_COLUMNS), [word_memory.WROTE, word_memory.MENTIONED]),
    "ties": [word_memory.MENTIONED_BY_AUTHOR, word_memory.MENTIONED_BY_PEERS],
    "circles": word_memory.MENTIONED_BY_PEERS,
}
WORD_COUNTS = Layout(
    Feature(
        "word_counts",
        (word_memory.COUNT_COLUMNS,),
        groups=_COUNT_GROUPS,
        labels={USES_WORDS: np.s_[: word_memory.MENTIONED], MENTIONED_WITH_WORDS: np.s_[word_memory.MENTIONED :]},
        since=2,
    )
)
WORD_FEATURES = Layout(
    Feature("word_totals", (word_memory.COUNT_COLUMNS,), _COUNT_GROUPS, since=2),
    Feature("word_concentrations", (word_memory.COUNT_COLUMNS,), _COUNT_GROUPS, since=2),
    Feature("word_properties", (word_memory.FEATURE_COLUMNS - 2 * word_memory.COUNT_COLUMNS,), since=2),
)
DRAFT_FEATURES = Layout(
    Feature("draft_counts", (5,)),
    Feature("draft_flags", (3,)),
    Feature("paces", (community.PACE_COUNT,), {"time": _ALL}, since=3),
    Feature("sizes", (community.SIZE_COUNT,), since=3),
    Feature("habits", (community.HABIT_COUNT + community.AUTHOR_HABIT_COUNT,), since=3),
)
LAYOUTS = (CANDIDATE_FEATURES, AFFINITIES, SLOT_FEATURES, WORD_COUNTS, WORD_FEATURES, DRAFT_FEATURES)
LATEST_FORMAT = max(feature.since for layout in LAYOUTS for feature in layout.features)
_TOTALS_COLUMN = int(CANDIDATE_FEATURES.columns["user_totals"][0])


class QueryState(NamedTuple):
    """The inputs of one query's candidate features."""

    post_columns: PostColumns
    post_index: PostIndex
    context: QueryContext
    features: CandidateFeatures  # computed for retrieval; its `user_index` is complete and must not be added to
    phrase_query: phrases.PhraseQuery
    peer_weights: Floats  # [local users in use, peer groups]
    relevance: Floats  # [local users in use]
    query_interval: float  # the community's mean time between queries, in seconds
    question_word: int


@compiled
def compute_feature_blocks(state: QueryState) -> tuple[Floats, ...]:
    """Return a non-negative float32 [local users, width] block for each of CANDIDATE_FEATURES, in order."""
    post_columns, context, features = state.post_columns, state.context, state.features
    user_index, similarities, rows = features.user_index, features.similarities, features.recent_rows
    narrow_weights = state.peer_weights[:, user_embeddings.NARROW_PEER_GROUP]
    row_lists = (rows.author_queries, rows.conversation, rows.author_mentions)
    return (
        _flatten_block(features.interactions),
        _flatten_block(features.term_statistics),
        _flatten_block(features.knn),
        features.name_matches,
        features.parent,
        np.full((len(state.peer_weights), 2), mention_counts.TOTAL_SCALE, np.float32),  # only sets the maxima
        _flatten_block(
            phrases.compute_phrase_features(post_columns, context, state.phrase_query, similarities, user_index)
        ),
        _flatten_block(knn.compute_peer_features(post_columns, context, similarities, user_index, state.peer_weights)),
        conversation.compute_conversation_features(
            post_columns, context, rows.conversation, state.question_word, user_index
        ),
        graph.compute_graph_features(post_columns, rows.queries, features, narrow_weights, state.relevance),
        _flatten_block(
            recent_posts.compute_recent_post_features(post_columns, row_lists, state.phrase_query, user_index)
        ),
        _flatten_block(
            knn.compute_paced_features(post_columns, context, similarities, user_index, state.query_interval)
        ),
    )


@compiled
def validate_blocks(blocks: tuple[Floats, ...], block_widths: tuple[int, ...], local_count: int) -> None:
    """Raise unless `blocks` have the declared widths and `local_count` rows, since compiled code checks no bounds."""
    for index, block in enumerate(blocks):
        if len(blocks) != len(block_widths) or block.shape[1] != block_widths[index] or len(block) < local_count:
            raise RuntimeError("the blocks of compute_feature_blocks differ in shape from CANDIDATE_FEATURES")


@compiled
def write_feature_rows(state: QueryState, blocks: tuple[Floats, ...], users: Ids, rows: Floats) -> None:
    """Fill `rows`, [users, CANDIDATE_FEATURES.width], from `blocks`."""
    start, local_indices = 0, state.features.user_index.local_indices
    for block in blocks:
        for candidate, user in enumerate(users):
            local_index, offset = np.uint32(local_indices[user]), np.uint32(start)
            for column in range(np.uint32(block.shape[1])):  # unsigned indices let the loop vectorize
                rows[candidate, offset + column] = block[local_index, column]
        start += block.shape[1]
    # A user without a local index has totals too, so they cannot come from a block.
    mention_counts.write_user_totals(state.post_index, state.context, users, rows[:, _TOTALS_COLUMN:])


@compiled
def _flatten_block(block: Floats) -> Floats:
    return block.reshape(len(block), -1)


@compiled
def write_draft_features(
    state: QueryState, tokens: StringLists, query: int, mentioned_count: int, rows: Floats
) -> None:
    """Fill each of `rows` with DRAFT_FEATURES, which are the same for all candidates."""
    start, end, has_question = tokens.offsets[query], tokens.offsets[query + 1], False
    for token in range(start, end):
        has_question |= tokens.strings.data[tokens.strings.offsets[token]] == ord("?")
    context, features, idf_weights = state.context, state.features, state.features.terms.idf_weights
    counts = (
        float(end - start),
        float(len(idf_weights)),
        (idf_weights**2).sum(),
        float(mentioned_count),
        float(len(state.relevance)),
    )
    flags = (len(features.recent_rows.channel_posts) > 0, context.parent_row != NO_ROW, has_question)
    community_features = community.compute_community_features(
        state.post_columns, state.post_index, context, features.recent_rows, features.user_index
    )
    for row in range(len(rows)):
        for column, count in enumerate(counts):
            rows[row, column] = np.log1p(count)
        for column, flag in enumerate(flags, len(counts)):
            rows[row, column] = flag
        for column, value in enumerate(community_features, len(counts) + len(flags)):
            rows[row, column] = value
