"""Turn taking: each user's position among the newest posts of the draft's channel, relative to the draft's author."""

import numpy as np

from mention_jax.features.interactions import compute_decay
from mention_jax.features.user_index import LocalUserIndex
from mention_jax.runtime.arrays import Floats, Ids
from mention_jax.runtime.jit import compiled
from mention_jax.store.columns import PostColumns
from mention_jax.store.context import QueryContext

(
    INVERSE_SPEAKER_RANK,  # among the distinct users other than the author, newest first
    WROTE_FIRST,  # the channel's first post, which in a forum opens the thread
    MENTIONED_IN_FIRST,
    POSTED_SINCE_AUTHOR,
    PRECEDED_AUTHOR,
    FOLLOWED_AUTHOR,
    UNANSWERED_POSTS,  # since they were last mentioned
    UNANSWERED_QUESTIONS,
    ADDRESSED_OTHERS,
    MENTIONED_BY_AUTHOR,
    MENTIONED_AUTHOR,
    MENTIONED_AUTHOR_SINCE_AUTHOR,
) = range(12)
COLUMN_COUNT = 12
_MAX_POSTS = 120


@compiled
def compute_conversation_features(
    post_columns: PostColumns, context: QueryContext, rows: Ids, question_word: int, user_index: LocalUserIndex
) -> Floats:
    """Return [local users in use, COLUMN_COUNT]. `rows` is `RecentRows.conversation`."""
    features = np.zeros((user_index.last_index[0] + 1, COLUMN_COUNT), np.float32)
    authors, offsets, mention_ids = post_columns.authors, post_columns.mentions.offsets, post_columns.mentions.values
    word_offsets, words = post_columns.words.offsets, post_columns.words.values
    local_indices, is_answered = user_index.local_indices, np.zeros(len(features), np.bool_)
    speaker_count, is_since_author = 0, True
    for rank in range(min(len(rows), _MAX_POSTS)):
        position = len(rows) - 1 - rank
        row, weight = rows[position], compute_decay(rank, 12.0)
        speaker, is_first = local_indices[authors[row]], position == 0
        is_by_author, mentions_author = authors[row] == context.author, False
        for mention in range(offsets[row], offsets[row + 1]):
            mentioned = local_indices[mention_ids[mention]]
            is_answered[mentioned] = True
            mentions_author |= mention_ids[mention] == context.author
            features[mentioned, MENTIONED_BY_AUTHOR] += weight * is_by_author
            features[mentioned, MENTIONED_IN_FIRST] = is_first
        if is_by_author:
            is_since_author = False
            continue
        if features[speaker, INVERSE_SPEAKER_RANK] == 0:
            speaker_count += 1
            features[speaker, INVERSE_SPEAKER_RANK] = 1 / speaker_count**2
        features[speaker, WROTE_FIRST] = is_first
        features[speaker, POSTED_SINCE_AUTHOR] += weight * is_since_author
        features[speaker, PRECEDED_AUTHOR] += weight * (rank > 0 and authors[rows[position + 1]] == context.author)
        features[speaker, FOLLOWED_AUTHOR] += weight * (position > 0 and authors[rows[position - 1]] == context.author)
        features[speaker, ADDRESSED_OTHERS] += weight * (offsets[row + 1] > offsets[row] and not mentions_author)
        features[speaker, MENTIONED_AUTHOR] += weight * mentions_author
        features[speaker, MENTIONED_AUTHOR_SINCE_AUTHOR] += weight * (mentions_author and is_since_author)
        if not is_answered[speaker]:
            has_question = False
            for word in range(word_offsets[row], word_offsets[row + 1]):
                has_question |= words[word] == question_word
            features[speaker, UNANSWERED_POSTS] += weight
            features[speaker, UNANSWERED_QUESTIONS] += weight * has_question
    return features
