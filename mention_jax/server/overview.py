"""What the page shows about a model, from public posts only."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import numpy as np

from mention_jax.data.synthetic.templates import ID_PREFIX
from mention_jax.models.base import Model
from mention_jax.runtime.arrays import Ids
from mention_jax.server.examples import EXAMPLE_DRAFTS, ExampleDraft
from mention_jax.store.context import NO_CUTOFF, PUBLIC_CONTEXT
from mention_jax.store.history import History
from mention_jax.store.id_map import IdMap
from mention_jax.store.postings import ALL_POSTS, BY_AUTHOR, BY_CHANNEL, KIND_COUNT, count_rows_by_key

SYNTHETIC_NOTE = "Data: a synthetic community, whose people and posts are generated"
_MAX_NAMES = 500


@dataclass(frozen=True)
class Overview:
    model: str
    explains: bool
    gives_probabilities: bool
    authors: list[str]
    channels: list[str]
    synthetic: bool
    examples: list[ExampleDraft]
    newest_post_time: datetime | None


def build_overview(model: Model[Any]) -> Overview:
    history = model.history

    def count_public_posts(kind: int, id_map: IdMap) -> Ids:
        return count_rows_by_key(history.index, PUBLIC_CONTEXT, kind, np.arange(len(id_map), dtype=np.int32), NO_CUTOFF)

    channel_counts = count_public_posts(BY_CHANNEL, history.channels)
    # Choosing a channel would have its private posts quoted, so one that has any is not offered.
    channel_counts *= channel_counts == history.index.totals[BY_CHANNEL + 1 :: KIND_COUNT][: len(channel_counts)]
    authors = _find_most_frequent(count_public_posts(BY_AUTHOR, history.users), history.users)
    channels = _find_most_frequent(channel_counts, history.channels)
    synthetic = is_synthetic(history)
    examples = [each for each in EXAMPLE_DRAFTS if synthetic and each.team in channels and each.author in authors]
    newest_rows = history.get_rows(ALL_POSTS, 0, PUBLIC_CONTEXT, limit=1)
    newest_time = datetime.fromtimestamp(history.columns.times[newest_rows[0]], UTC) if len(newest_rows) else None
    return Overview(
        model.name, can_explain(model), model.gives_probabilities, authors, channels, synthetic, examples, newest_time
    )


def is_synthetic(history: History) -> bool:
    """Return whether the oldest post is from a synthetic community with teams."""
    return history.row_count > 0 and history.get_cell(0, "id").startswith(ID_PREFIX)


def can_explain(model: Model[Any]) -> bool:
    return type(model).explain is not Model.explain


def _find_most_frequent(counts: Ids, id_map: IdMap) -> list[str]:
    ids = 1 + np.argsort(-counts[1:], kind="stable")[:_MAX_NAMES]
    return [id_map.names[name_id] for name_id in ids if counts[name_id]]
