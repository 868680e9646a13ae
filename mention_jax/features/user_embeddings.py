"""SVD embeddings of users, from the mention graph and from words. They capture a team, a party or a region."""

import time
from collections.abc import Mapping
from threading import Lock
from typing import Any, NamedTuple

import numpy as np

from mention_jax.runtime.arrays import Floats, Ids
from mention_jax.runtime.jit import compiled, vectorized
from mention_jax.store.columns import PostColumns
from mention_jax.store.context import PUBLIC_CONTEXT, QueryContext
from mention_jax.store.history import History
from mention_jax.store.postings import ALL_POSTS

WEIGHT_KEYS = ("seen_rows", "user_vectors")  # in weights.npz, for `row_counts` and `vectors`
_RANKS = (1, 3, 8, 20, 48)  # the first components separate large communities, and later ones small groups
_VIEW_COUNT = 2  # the mention graph, then words
_PEER_RANKS = (3, 20)  # a large community, and a small group
PEER_GROUP_COUNT, NARROW_PEER_GROUP = len(_PEER_RANKS), 1
AFFINITY_SHAPE = (_VIEW_COUNT, len(_RANKS))
MAX_POSTS = 300_000
_MAX_COMENTIONS = 200  # A post with more mentions adds no co-mention edges, since its pairs would exhaust memory.
_HALF_LIFE = 3e7  # seconds
_BLAS_LIMIT_LOCK = Lock()


class UserEmbeddings(NamedTuple):
    """Snapshots of a vector for each user. A query uses the latest snapshot built only from rows visible to it."""

    row_counts: Ids  # [snapshots]: the number of rows that each was built from, ascending
    vectors: Floats  # [snapshots, users, views, components]; zero for users absent from those rows, and for user 0

    @classmethod
    def from_history(cls, history: History, row_counts: tuple[int, ...]) -> "UserEmbeddings":
        return cls.from_rows(history.columns, {count: get_source_rows(history, count) for count in row_counts})

    @classmethod
    def from_rows(cls, post_columns: PostColumns, rows_by_row_count: Mapping[int, Ids]) -> "UserEmbeddings":
        """Build a snapshot from each result of `get_source_rows`. Posts may be appended meanwhile."""
        snapshots = [_build_view_matrices(post_columns, rows) for rows in rows_by_row_count.values()]
        user_count = 1 + max(users.max(initial=0) for users, _ in snapshots)
        vectors = np.zeros((len(snapshots), user_count, _VIEW_COUNT, _RANKS[-1]), np.float32)
        for snapshot, (users, matrices) in zip(vectors, snapshots, strict=True):
            for view, matrix in enumerate(matrices):
                components = _compute_components(matrix)
                snapshot[users[: len(components)], view, : components.shape[1]] = components
        return cls(np.array(list(rows_by_row_count), np.int32), vectors)

    @classmethod
    def from_weights(cls, weights: Mapping[str, np.ndarray]) -> "UserEmbeddings":
        """Load the embeddings and validate their shapes, since compiled code does not check bounds."""
        row_counts, vectors = (weights[key] for key in WEIGHT_KEYS)
        if row_counts.ndim != 1 or vectors.shape[:1] + vectors.shape[2:] != (len(row_counts), _VIEW_COUNT, _RANKS[-1]):
            raise ValueError(f"user_vectors has the shape {vectors.shape} for {row_counts.size} snapshots")
        return cls(row_counts, vectors)

    def to_weights(self) -> dict[str, np.ndarray]:
        return dict(zip(WEIGHT_KEYS, (self.row_counts, self.vectors), strict=True))


def get_source_rows(history: History, cutoff_row: int) -> Ids:
    """Return the newest public rows below `cutoff_row`. Private ones would affect every draft."""
    return history.get_rows(ALL_POSTS, 0, PUBLIC_CONTEXT, cutoff_row, MAX_POSTS)


@compiled
def write_affinities(embeddings: UserEmbeddings, context: QueryContext, users: Ids, affinities: Floats) -> None:
    """Fill the zeroed `affinities`, [users, views * ranks], with cosines to the author at each of _RANKS."""
    vectors = _get_vectors(embeddings, context)
    if context.author < len(vectors):
        _write_cosines(vectors, vectors[context.author], users, np.array(_RANKS), affinities)


@compiled
def write_topic_affinities(
    embeddings: UserEmbeddings, context: QueryContext, local_users: Ids, relevance: Floats, users: Ids, cosines: Floats
) -> None:
    """Fill the zeroed `cosines` like `write_affinities`, for the mean of `local_users` weighted by `relevance`."""
    vectors, centroid = _get_vectors(embeddings, context), np.zeros((_VIEW_COUNT, _RANKS[-1]), np.float32)
    for local_index, weight in enumerate(relevance):
        if weight > 0.01 and local_users[local_index] < len(vectors):
            for view in range(_VIEW_COUNT):
                for component in range(_RANKS[-1]):
                    centroid[view, component] += weight * vectors[local_users[local_index], view, component]
    _write_cosines(vectors, centroid, users, np.array(_RANKS), cosines)


@compiled
def compute_peer_weights(embeddings: UserEmbeddings, context: QueryContext, users: Ids) -> Floats:
    """Return [users, PEER_GROUP_COUNT]: weights from each user's mention-graph cosine to the author, at most 1."""
    cosines = np.zeros((len(users), PEER_GROUP_COUNT), np.float32)
    vectors = _get_vectors(embeddings, context)
    if context.author < len(vectors):
        _write_cosines(vectors, vectors[context.author], users, np.array(_PEER_RANKS), cosines)
    return np.exp(np.float32(4) * (cosines - np.float32(1)))


@compiled
def _get_vectors(embeddings: UserEmbeddings, context: QueryContext) -> Floats:
    """Return the latest snapshot that the query can see, which has no users if there is none."""
    snapshot = (embeddings.row_counts <= context.visible_row_count).sum() - 1
    return embeddings.vectors[snapshot] if snapshot >= 0 else np.zeros((0, _VIEW_COUNT, _RANKS[-1]), np.float32)


@vectorized
def _write_cosines(vectors: Floats, reference: Floats, users: Ids, ranks: np.ndarray, cosines: Floats) -> None:
    """Fill the zeroed `cosines`, [users, views * ranks], with each user's cosine to `reference`."""
    for position, user in enumerate(users):
        for view in range(cosines.shape[1] // len(ranks) if user < len(vectors) else 0):
            dot_product = user_norm_squared = reference_norm_squared = np.float32(0)
            for rank_index, rank in enumerate(ranks):
                for component in range(np.uint32(ranks[rank_index - 1] if rank_index else 0), np.uint32(rank)):
                    user_value, reference_value = vectors[user, view, component], reference[view, component]
                    dot_product += user_value * reference_value
                    user_norm_squared += user_value * user_value
                    reference_norm_squared += reference_value * reference_value
                cosines[position, view * len(ranks) + rank_index] = dot_product / np.sqrt(
                    user_norm_squared * reference_norm_squared + np.float32(1e-12)
                )


@compiled
def _renumber_ids(ids: Ids) -> tuple[Ids, Ids]:
    """Return new ids from 0 in order of first appearance, and the old id of each. The SVD depends on that order."""
    new_ids, codes = np.full(ids.max() + 1 if len(ids) else 0, -1, np.int32), np.empty_like(ids)
    old_ids, count = np.empty_like(new_ids), 0
    for position, old_id in enumerate(ids):
        if new_ids[old_id] < 0:
            new_ids[old_id], old_ids[count] = count, old_id
            count += 1
        codes[position] = new_ids[old_id]
    return codes, old_ids[:count]


def _build_view_matrices(post_columns: PostColumns, rows: Ids) -> tuple[Ids, tuple[Any, ...]]:
    """Return the users of `rows`, and two sparse matrices over them: the normalized mention graph, and TF-IDF."""
    if not len(rows):
        return rows, ()
    from scipy.sparse import csr_array, diags_array
    from sklearn.feature_extraction.text import TfidfTransformer

    def build_post_matrix(offsets: np.ndarray, columns: Ids, column_count: int) -> Any:
        return csr_array((np.ones(len(columns), np.float32), columns, offsets), (len(rows), column_count))

    mention_lists, word_lists, times = (
        post_columns.mentions.take(rows),
        post_columns.words.take(rows),
        post_columns.times[rows],
    )
    user_codes, users = _renumber_ids(np.r_[post_columns.authors[rows], mention_lists.values])
    word_codes, word_ids = _renumber_ids(word_lists.values)
    authorship = build_post_matrix(np.arange(len(rows) + 1), user_codes[: len(rows)], len(users))
    mentions = build_post_matrix(mention_lists.offsets, user_codes[len(rows) :], len(users))
    words = build_post_matrix(word_lists.offsets, word_codes, len(word_ids))
    newest_time = times.max(initial=0, where=times <= time.time()) or times.max(initial=0)  # not of a misdated post
    decay_weights = 0.5 ** (np.maximum(newest_time - times, 0) / _HALF_LIFE)
    # A co-mention has weight 1/2, and less in a post with more mentions.
    comentions = diags_array((mentions.sum(1) <= _MAX_COMENTIONS) / np.maximum(mentions.sum(1), 2)) @ mentions
    comentions.eliminate_zeros()
    adjacency = (authorship + comentions).T @ diags_array(decay_weights) @ mentions
    adjacency = (adjacency + adjacency.T - 2 * diags_array(adjacency.diagonal())).sqrt()
    scale = diags_array((adjacency.sum(1) + 3) ** -0.5)
    adjacency = scale @ adjacency @ scale + diags_array(
        0.25 * (adjacency.sum(1) > 0)
    )  # self-loops make adjacent users similar
    words = (authorship.T @ words).tocsc()
    words = words[:, np.diff(words.indptr) > 1].log1p()
    return users, (adjacency, TfidfTransformer().fit_transform(words) if words.nnz else words)


def _compute_components(matrix: Any) -> Floats:
    """Return the normalized SVD components without the first, which only measures a user's activity."""
    from sklearn.utils.extmath import randomized_svd
    from threadpoolctl import threadpool_limits

    if min(matrix.shape) < 2:
        return np.zeros((0, 0))
    component_count = min(_RANKS[-1] + 1, *matrix.shape)
    # BLAS's idle threads spin, which slows concurrent queries. The limit is process-wide, so calls must not overlap.
    with _BLAS_LIMIT_LOCK, threadpool_limits(1, "blas"):
        left_vectors, singular_values, _ = randomized_svd(
            matrix.astype(np.float32), component_count, n_iter=5, random_state=0
        )
    components = left_vectors[:, 1:] * singular_values[1:] * (abs(matrix) @ np.ones(matrix.shape[1]) > 0)[:, None]
    return components / (np.linalg.norm(components, axis=1, keepdims=True) + 1e-6)
