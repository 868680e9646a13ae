"""Two-hop paths in the graph of the community's newest mentions. They reach users who have no tie to the author."""

import numpy as np

from mention_jax.features import knn
from mention_jax.features.candidate_features import CandidateFeatures
from mention_jax.features.interactions import LONG_RANK_DECAY, InteractionType, compute_decay
from mention_jax.features.term_statistics import LIFT, MENTIONED, WROTE
from mention_jax.features.user_index import ABSENT_INDEX
from mention_jax.runtime.arrays import Floats, Ids
from mention_jax.runtime.jit import compiled
from mention_jax.store.columns import PostColumns

# A contact has mentioned the author or been mentioned by them. A relevant user is related to the draft's text.
(
    MENTIONED_BY_CONTACTS,
    MENTIONED_WITH_CONTACTS,
    MENTIONS_CONTACTS,
    MENTIONED_BY_PEERS,
    MENTIONED_WITH_RELEVANT,
    MENTIONED_BY_RELEVANT,
    MENTION_SHARE,
) = range(7)
COLUMN_COUNT = 7


@compiled
def compute_relevance(features: CandidateFeatures, author_index: int) -> Floats:
    """Return, by local index, a weight from 0 to 1 for the evidence that relates the user to the draft's text."""
    relevance = np.zeros(features.user_index.last_index[0] + 1, np.float32)
    for local_index in range(1, len(relevance)):
        lifts, nearest = (
            features.term_statistics[local_index, :, LIFT],
            features.knn[local_index, :, knn.WEEKS, knn.MAX],
        )
        score = (lifts[MENTIONED] + lifts[WROTE] / 2) * (0.02 + nearest[knn.MENTIONED] + nearest[knn.WROTE] / 2)
        relevance[local_index] = score * score * (local_index != author_index)
    relevance /= relevance.max() + np.float32(1e-20)
    return relevance


@compiled
def compute_graph_features(
    post_columns: PostColumns, rows: Ids, features: CandidateFeatures, peer_weights: Floats, relevance: Floats
) -> Floats:
    """Return [local users in use, COLUMN_COUNT]. `rows` are the newest queries, and the weights are by local index."""
    paths, ties = np.zeros((len(relevance), COLUMN_COUNT), np.float32), np.zeros(len(relevance), np.float32)
    for local_index in range(1, len(ties)):
        counts = features.interactions[local_index, :, LONG_RANK_DECAY]
        ties[local_index] = np.sqrt(
            counts[InteractionType.MENTIONED_BY_AUTHOR.value] + counts[InteractionType.MENTIONED_AUTHOR.value] / 2
        )
    authors, offsets, mention_ids = post_columns.authors, post_columns.mentions.offsets, post_columns.mentions.values
    local_indices = features.user_index.local_indices
    for position, row in enumerate(rows):
        start, end, writer = offsets[row], offsets[row + 1], local_indices[authors[row]]
        weight = np.float32(compute_decay(len(rows) - 1 - position, 600.0) / (end - start))
        tie_sum = relevance_sum = 0.0
        for mention in range(start, end):
            tie_sum += ties[local_indices[mention_ids[mention]]]
            relevance_sum += relevance[local_indices[mention_ids[mention]]]
        paths[writer, MENTIONS_CONTACTS] += weight * tie_sum
        for mention in range(start, end):
            mentioned = local_indices[mention_ids[mention]]
            paths[mentioned, MENTIONED_BY_CONTACTS] += weight * ties[writer]
            paths[mentioned, MENTIONED_WITH_CONTACTS] += weight * (tie_sum - ties[mentioned])
            paths[mentioned, MENTIONED_BY_PEERS] += weight * peer_weights[writer]
            paths[mentioned, MENTIONED_WITH_RELEVANT] += weight * max(relevance_sum - relevance[mentioned], 0.0)
            paths[mentioned, MENTIONED_BY_RELEVANT] += weight * relevance[writer]
            paths[mentioned, MENTION_SHARE] += weight
    paths[ABSENT_INDEX] = 0
    return paths
