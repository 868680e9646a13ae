"""The only query type: a struct of arrays with an entry for each query, for training, evaluation and serving."""

import time
from typing import NamedTuple

import numpy as np

from mention_jax.features.candidate_features import FeatureInputs
from mention_jax.retrieval.filters import DraftColumns, Filters
from mention_jax.runtime.arrays import Ids, Ragged
from mention_jax.store.columns import compute_scopes
from mention_jax.store.context import NO_CUTOFF, NO_ROW, Contexts, QueryContext, get_context
from mention_jax.store.history import History, VisibleHandles
from mention_jax.store.id_map import UNKNOWN
from mention_jax.store.split import MAX_RANK, Split, find_time_cutoffs, move_targets_last
from mention_jax.store.visibility import complete_contexts
from mention_jax.text.columns import StringColumn, StringLists, join_lines, map_distinct
from mention_jax.text.mentions import find_mentions
from mention_jax.text.redaction import find_redactable_lines, redact_text
from mention_jax.text.tokens import preprocess_texts, tokenize_column


class QueryBatch(NamedTuple):
    contexts: Contexts
    texts: StringColumn  # truncated, and without handles
    tokens: StringLists
    words: Ragged  # the id of each token, or UNKNOWN
    mentioned: Ragged  # known users whom the text already mentions
    filters: Filters
    k: int  # the number of users to return for each query, if there are that many

    @classmethod
    def from_texts(
        cls,
        history: History,
        contexts: Contexts,
        texts: StringColumn,
        handles: StringLists,
        mentioned: Ragged,
        filters: Filters,
        k: int = MAX_RANK,
    ) -> "QueryBatch":
        """Tokenize `texts` after removing each one's `handles` from it."""
        texts = preprocess_texts(texts, handles)
        tokens = tokenize_column(texts)
        words = Ragged(tokens.offsets, history.words.find_column(tokens.strings))
        return cls(contexts, texts, tokens, words, mentioned, filters, min(int(k), NO_CUTOFF))

    @classmethod
    def from_drafts(cls, history: History, drafts: DraftColumns, k: int) -> "QueryBatch":
        """Build queries without a cutoff, except for a `HeldOutDraft`."""
        size = len(drafts.times)
        parent_rows, *cutoffs = np.repeat(_NO_CUTOFFS, size, axis=1)
        if len(drafts.reply_to.data):
            rows, codes = map_distinct(history.find_row, drafts.reply_to)
            parent_rows = np.array(rows, np.int32)[codes]
        authors, channels = history.users.find_column(drafts.authors), history.channels.find_column(drafts.channels)
        scopes = compute_scopes(authors, channels)
        contexts = Contexts._make((authors, channels, drafts.times.copy(), parent_rows, *cutoffs, *scopes))
        complete_contexts(history.index, contexts, time.time())
        handles = _find_handles(history, contexts, drafts.texts)
        mentioned = history.find_visible_ids(contexts, handles)
        if not mentioned.values.all():
            mentioned = mentioned.filter(mentioned.values != UNKNOWN)
        filters = Filters.from_drafts(history, drafts, contexts, handles, mentioned)
        if drafts.is_held_out.any():
            contexts.time_cutoff_rows[drafts.is_held_out] = find_time_cutoffs(history, drafts.times[drafts.is_held_out])
        return cls.from_texts(history, contexts, _redact_column(drafts.texts), handles, mentioned, filters, k)

    @classmethod
    def from_rows(cls, history: History, rows: Ids) -> "QueryBatch":
        """Build a query from each stored post in `rows`, with only earlier posts visible. `history` is compact."""
        post_columns, rows = history.columns, rows.astype(np.int32)
        parents = np.array([history.find_row(history.get_cell(row, "reply_to")) for row in rows.tolist()], np.int32)
        parents[parents >= rows] = NO_ROW
        authors, channels, times = post_columns.authors[rows], post_columns.channels[rows], post_columns.times[rows]
        contexts = Contexts(authors, channels, times, parents, rows, rows, rows, *compute_scopes(authors, channels))
        complete_contexts(history.index, contexts, np.inf)
        texts = StringColumn.from_strings(history.get_cell(row, "text") for row in rows.tolist())
        texts = preprocess_texts(texts, history.users.get_name_lists(post_columns.mentions.take(rows)))
        words, empty_lists = post_columns.words.take(rows), Ragged.create_empty(len(rows))
        filters = Filters.from_candidates(empty_lists, False)
        return cls(contexts, texts, history.words.get_name_lists(words), words, empty_lists, filters, MAX_RANK)

    @classmethod
    def from_split(cls, split: Split, rows: Ids) -> "QueryBatch":
        """Build the queries of `rows` under the split's protocol.

        Under the paper protocol, every other post is visible, and the candidates are all users that the author
        mentions.
        """
        history, queries = split.history, cls.from_rows(split.history, rows)
        if split.protocol == "live":
            return queries
        mentioned_by_source: dict[tuple[int, int], Ids] = {}
        candidates = []
        for context in map(queries.get_context, range(queries.size)):
            if (source := (context.author, context.channel_scope)) not in mentioned_by_source:
                mentioned_by_source[source] = split.find_candidates(context)
            candidates.append(move_targets_last(mentioned_by_source[source], split.get_target_ids(context.query_row)))
        return queries._replace(
            contexts=queries.contexts._replace(
                time_cutoff_rows=find_time_cutoffs(history, queries.contexts.times),
                visible_row_counts=np.full(len(rows), NO_CUTOFF, np.int32),
            ),
            filters=Filters.from_candidates(Ragged.from_rows(candidates), True),
        )

    @property
    def size(self) -> int:
        return len(self.contexts.authors)

    def get_context(self, index: int) -> QueryContext:
        return get_context(self.contexts, index)

    def build_feature_inputs(self, history: History) -> FeatureInputs:
        sizes, names = (len(history.users), history.words.find("?")), history.catalog.token_index.get_table()
        return FeatureInputs(
            history.columns, history.index, *sizes, self.contexts, self.words, self.mentioned, self.tokens, names
        )

    def take(self, rows: np.ndarray) -> "QueryBatch":
        return QueryBatch(
            Contexts._make(column[rows] for column in self.contexts),
            self.texts.take(rows),
            self.tokens.take(rows),
            self.words.take(rows),
            self.mentioned.take(rows),
            self.filters.take(rows),
            self.k,
        )

    def slice(self, start: int, end: int) -> "QueryBatch":
        return self if start == 0 and end >= self.size else self.take(np.arange(start, min(end, self.size)))


_NO_CUTOFFS = np.array([[NO_ROW], [NO_CUTOFF], [NO_CUTOFF], [NO_ROW]], np.int32)


def _find_handles(history: History, contexts: Contexts, texts: StringColumn) -> StringLists:
    """Return the handles in each text. The users whom its query can see decide where a name ends."""
    handles = history.get_mention_finder().find_column(texts)
    if not history.has_private_posts or not handles.strings.size:
        return handles
    lists = handles.get_rows()
    for query in np.flatnonzero(np.diff(handles.offsets) * (contexts.channel_scopes | contexts.author_scopes)).tolist():
        lists[query] = find_mentions(texts.get_string(query), VisibleHandles(history, get_context(contexts, query)))
    return StringLists.from_lists(lists)


def _redact_column(texts: StringColumn) -> StringColumn:
    lines = join_lines(texts)
    rows = [row for row in find_redactable_lines(lines.data.tobytes(), lines.offsets) if texts.get_string(row)]
    return texts.replace_rows(np.array(rows), map(redact_text, map(texts.get_string, rows))) if rows else texts
