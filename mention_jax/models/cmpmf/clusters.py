"""K-means clusters of users or messages, laid out in the blocks that the CMPMF kernel takes."""

import warnings
from typing import NamedTuple

import numpy as np

from mention_jax.data.tables.profiles import COUNT_COLUMNS
from mention_jax.models.topics import TopicModel
from mention_jax.ops.cmpmf import Similarity
from mention_jax.runtime.arrays import Floats, Ids
from mention_jax.store.split import Split

_MIN_MEAN_CLUSTER_SIZE = 5  # a small corpus gets fewer clusters
_MAX_BLOCK_ROWS = 256


class Clusters(NamedTuple):
    centroids: Floats  # [clusters, features]
    rows: Ids  # by member: its row in the flattened blocks
    similarity: Similarity

    @classmethod
    def from_features(cls, features: Floats, cluster_count: int, seed: int) -> "Clusters":
        from sklearn.cluster import KMeans  # serving never needs it, and it is slow to import
        from sklearn.exceptions import ConvergenceWarning

        directions = normalize_rows(features)
        kmeans = KMeans(
            max(min(cluster_count, len(features) // _MIN_MEAN_CLUSTER_SIZE), 1),
            n_init=1,
            max_iter=30,
            random_state=seed,
        )
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # of empty clusters, dropped here
            labels = kmeans.fit_predict(directions)
        return cls(kmeans.cluster_centers_[np.unique(labels)], *build_blocks(directions, labels))


def build_blocks(directions: Floats, labels: np.ndarray) -> tuple[Ids, Similarity]:
    """Return each member's row in the flattened blocks, and the blocks, from unit vectors and cluster labels."""
    _, labels, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    block_rows = int(np.clip(sizes.mean() // 4, 8, _MAX_BLOCK_ROWS))
    block_counts = -(-sizes // block_rows)
    padding = block_counts * block_rows - sizes
    rows = np.argsort(np.argsort(labels, kind="stable")) + (np.cumsum(padding) - padding)[labels]
    blocks = np.zeros((block_counts.sum(), block_rows, directions.shape[1]), np.float32)
    blocks.reshape(-1, directions.shape[1])[rows] = directions
    membership = np.repeat(np.eye(len(sizes), dtype=np.float32), block_counts, axis=1)
    totals = blocks @ (membership.T @ membership @ blocks.sum(1))[:, :, None]
    return rows.astype(np.int32), Similarity._make((blocks, blocks.mT.copy(), totals, membership))


def normalize_rows(features: Floats) -> Floats:
    return (features / np.linalg.norm(features, axis=-1, keepdims=True)).astype(np.float32)


def cluster_users(split: Split, topics: TopicModel, cluster_count: int, seed: int) -> Clusters:
    status = _compute_user_status(split)
    interests = normalize_rows(topics.get_user_topics(np.arange(len(status), dtype=np.int32), split.public_context))
    return Clusters.from_features(np.hstack([interests, status / np.sqrt(status.shape[1])]), cluster_count, seed)


def cluster_messages(split: Split, topics: TopicModel, cluster_count: int, seed: int) -> Clusters:
    return Clusters.from_features(topics.get_post_topics(split.train), cluster_count, seed)


def _compute_user_status(split: Split) -> Floats:
    """Return [users, counts]: social and activity counts, log-scaled to the range 0 to 1.

    They come from the users table where it has them, and otherwise from the posts, with mentions as follow edges.
    """
    history, post_columns = split.history, split.history.columns
    user_count = history.count_public_users(split.visible_row_count)
    posts, mentioned = post_columns.mentions.get_pairs(split.train)
    edges = np.unique(post_columns.authors[split.train][posts].astype(np.int64) * user_count + mentioned)
    sources, targets = np.divmod(edges, user_count)
    post_counts = np.bincount(post_columns.authors[: split.visible_row_count], minlength=user_count)
    counts = {
        "followers": np.bincount(targets, minlength=user_count),
        "friends": np.bincount(sources, minlength=user_count),
        "mutual": np.bincount(sources[np.isin(targets * user_count + sources, edges)], minlength=user_count),
        "posts": post_counts,
        "reposts": np.zeros(user_count),
        "comments": np.bincount(mentioned, minlength=user_count) / (post_counts + 1),
    }
    table = np.column_stack([counts[column] for column in COUNT_COLUMNS])
    for user in range(user_count):
        if profile := history.catalog.profiles.get(user):
            table[user] = [
                profile.counts.get(column, derived) for column, derived in zip(COUNT_COLUMNS, table[user], strict=True)
            ]
    return (np.log1p(table) / np.log1p(np.maximum(table.max(0), 1))).astype(np.float32)
