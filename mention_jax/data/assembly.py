"""The last step of reading: merge tables of posts into one corpus, and count the skipped records."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from uuid import uuid4

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace
from numpy.typing import NDArray

from mention_jax.data.content_ids import assign_content_ids
from mention_jax.data.corpus import Corpus
from mention_jax.data.directory import Directory, Profile
from mention_jax.data.duplicates import find_redundant_rows
from mention_jax.data.large_tables import filter_rows, find_distinct, map_column, set_column, take_rows
from mention_jax.data.spec import Spec
from mention_jax.errors import MentionError
from mention_jax.runtime.mapped_tables import release_pages
from mention_jax.text.mentions import normalize_handle

_PROVISIONAL_ID_PREFIX = uuid4().hex  # random, so that no id in a file starts with it


@dataclass
class ReadStatistics:
    skipped: Counter[str] = field(default_factory=Counter)
    skipped_mentions: Counter[str] = field(default_factory=Counter)
    redacted: int = 0
    provisional_id_count: int = 0
    first_error: str = ""  # reported if the corpus is empty

    def filter_posts(self, posts: pa.Table, keep_mask: pa.Array | pa.ChunkedArray, reason: str) -> pa.Table:
        dropped_count = posts.num_rows - (pc.sum(keep_mask).as_py() or 0)
        self.skipped[reason] += dropped_count
        return filter_rows(posts, keep_mask) if dropped_count else posts

    def create_provisional_ids(self, count: int) -> pa.Array:
        """Return unique ids for posts that have none. `assemble_corpus` replaces them with content ids."""
        numbers = pa.array(self.provisional_id_count + np.arange(count)).cast(pa.string())
        self.provisional_id_count += count
        return pc.binary_join_element_wise(_PROVISIONAL_ID_PREFIX, numbers, "")

    def skip_malformed(self, reason: str, message: str) -> None:
        self.skipped[reason] += 1
        self.first_error = self.first_error or message


def assemble_corpus(
    tables: Sequence[pa.Table],
    source: str,
    statistics: ReadStatistics,
    spec: Spec,
    directory: Directory | None = None,
) -> Corpus:
    """Merge tables with SCHEMA, in which a null id stands for a content id. `directory` is that of the exports."""
    all_posts = posts = pa.concat_tables(tables, promote_options="default")  # only some may have a split column
    directory = directory or Directory()
    if statistics.provisional_id_count:
        posts = map_column(
            posts,
            "id",
            lambda chunk: pc.if_else(pc.starts_with(chunk["id"], _PROVISIONAL_ID_PREFIX), None, chunk["id"]),
        )
    posts = _drop_duplicates(assign_content_ids(posts), statistics)
    if bots := set(map(normalize_handle, spec.bots)):
        is_bot = _match_handles(posts["author"], bots.__contains__)
        posts = statistics.filter_posts(posts, pc.invert(is_bot), "bot")
        posts = _filter_mention_column(posts, lambda key: key not in bots, "bot", statistics)
    if spec.only_authors:
        authors = set(map(normalize_handle, find_distinct(posts["author"])))
        posts = _filter_mention_column(posts, authors.__contains__, "user without posts", statistics)
    if not posts.num_rows:
        raise MentionError(_format_empty_error(statistics))
    if spec.shared:
        posts = set_column(posts, "private", pa.repeat(False, posts.num_rows))
        directory = directory.make_public()
    elif directory.profiles:
        directory = replace(directory, profiles=_mark_private_profiles(directory.profiles, all_posts, posts))
    posts = pa.Table.from_batches([batch for batch in _sort_by_time(posts).to_batches() if batch.num_rows])
    release_pages()
    skipped, skipped_mentions = dict(+statistics.skipped), dict(+statistics.skipped_mentions)
    return Corpus(posts, source, directory, skipped, skipped_mentions, redacted=statistics.redacted)


def build_filtered_lists(lists: pa.Array, values: pa.Array, keep_mask: NDArray[np.bool_]) -> pa.Array:
    """Return lists that have `values` in place of the flattened `lists`, without those where `keep_mask` is false."""
    offsets = np.r_[0, np.cumsum(keep_mask)][np.r_[0, np.cumsum(pc.list_value_length(lists).to_numpy())]]
    return pa.ListArray.from_arrays(offsets.astype(np.int32), values.filter(keep_mask))


def check_length(name: str, strings: pa.Array | pa.ChunkedArray, limit: int) -> None:
    if (pc.max(pc.binary_length(strings)).as_py() or 0) > limit:  # bytes are cheaper to count than characters
        max_length = pc.max(pc.utf8_length(strings)).as_py()
        if max_length > limit:
            raise MentionError(f"one {name} has {max_length:,} characters; the limit is {limit:,}")


def _format_empty_error(statistics: ReadStatistics) -> str:
    causes = [f"skipped {count:,} ({reason})" for reason, count in (+statistics.skipped).items()]
    hints = [statistics.first_error, "--private reads private conversations" * ("private" in +statistics.skipped)]
    return "; ".join(filter(None, ("there are no posts", *causes, *hints)))


def _drop_duplicates(posts: pa.Table, statistics: ReadStatistics) -> pa.Table:
    if not posts.num_rows:
        return posts
    keep_mask = np.ones(posts.num_rows, np.bool_)
    keep_mask[find_redundant_rows(posts)] = False
    return statistics.filter_posts(posts, pa.array(keep_mask), "repeated id")


def _sort_by_time(posts: pa.Table) -> pa.Table:
    times = posts["time"].cast(pa.int64()).to_numpy()
    if np.all(times[:-1] <= times[1:]):
        return posts
    order = np.argsort(times, kind="stable")
    del times
    return take_rows(posts, order)


def _mark_private_profiles(profiles: Mapping[str, Profile], all_posts: pa.Table, posts: pa.Table) -> dict[str, Profile]:
    """Mark the users who occur in a private post of `all_posts` and in no public one of `posts`, the ones kept."""
    if not pc.any(all_posts["private"]).as_py():
        return dict(profiles)
    private_keys = _find_user_keys(all_posts, all_posts["private"]) - _find_user_keys(
        posts, pc.invert(posts["private"])
    )
    return {
        handle: replace(profile, is_private=True) if normalize_handle(handle) in private_keys else profile
        for handle, profile in profiles.items()
    }


def _find_user_keys(posts: pa.Table, row_mask: pa.ChunkedArray) -> set[str]:
    selected = filter_rows(posts.select(["author", "mentions"]), row_mask)
    return {normalize_handle(handle) for column in selected.columns for handle in find_distinct(column)}


def _match_handles(handles: pa.ChunkedArray, matches_key: Callable[[str], bool]) -> pa.ChunkedArray:
    matching_handles = [handle for handle in find_distinct(handles) if matches_key(normalize_handle(handle))]
    return pc.is_in(handles, pa.array(matching_handles, handles.type))


def _filter_mention_column(
    posts: pa.Table, is_kept_key: Callable[[str], bool], reason: str, statistics: ReadStatistics
) -> pa.Table:
    def filter_chunk(chunk: pa.Table) -> pa.Array:
        lists = chunk["mentions"].combine_chunks()
        keep_mask = _match_handles(pa.chunked_array([lists.flatten()]), is_kept_key).to_numpy()
        statistics.skipped_mentions[reason] += int(np.sum(~keep_mask))
        return build_filtered_lists(lists, lists.flatten(), keep_mask)

    return map_column(posts, "mentions", filter_chunk)
