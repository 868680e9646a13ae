"""The draft's tokens that occur in a user's handle or display name."""

import numpy as np

from mention_jax.features.user_index import LocalUserIndex, get_or_add_index
from mention_jax.runtime.arrays import Floats, Ids
from mention_jax.runtime.jit import compiled, inlined
from mention_jax.store.context import QueryContext
from mention_jax.store.name_search import CODE_LENGTH, Entries, NameTable, find_entries, find_substring
from mention_jax.store.postings import PostIndex, is_user_visible
from mention_jax.text.columns import Bytes, StringLists

# The length of the longest such token, the fraction of the name that they cover, and the sum of 1 / (users that the
# token matches).
MATCH_LENGTH, COVERAGE, SPECIFICITY = range(3)
COLUMN_COUNT = 3
_MAX_USERS_PER_TOKEN = 40  # a token in more names is uninformative
_MAX_COVERED_BYTES = 128


@compiled
def compute_name_features(
    names: NameTable,
    post_index: PostIndex,
    context: QueryContext,
    tokens: StringLists,
    query: int,
    user_index: LocalUserIndex,
) -> Floats:
    """Return [local users, COLUMN_COUNT]."""
    features = np.zeros((len(user_index.user_ids), COLUMN_COUNT), np.float32)
    covered_bits = np.zeros((len(features), _MAX_COVERED_BYTES // 32), np.uint32)
    offsets, data, first_token = tokens.strings.offsets, tokens.strings.data, tokens.offsets[query]
    for index in range(first_token, tokens.offsets[query + 1]):
        token = data[offsets[index] : offsets[index + 1]]
        length = _count_characters(token, 0, len(token))
        users = _find_users(names, post_index, context, token) if length > 1 else user_index.user_ids[:0]
        is_repeated = False
        for earlier in range(first_token, index if len(users) else first_token):
            is_same_length = offsets[earlier + 1] - offsets[earlier] == len(token)
            is_repeated |= is_same_length and find_substring(data, offsets[earlier], offsets[earlier + 1], token) >= 0
        for user in users[: len(users) * (not is_repeated)]:
            local_index, (start, end) = get_or_add_index(user_index, user), names.spans[user]
            first, name_length = (
                find_substring(names.data, start, end, token) - start,
                _count_characters(names.data, start, end),
            )
            for offset in range(first, min(first + len(token), _MAX_COVERED_BYTES)):
                if not covered_bits[local_index, offset // 32] >> offset % 32 & 1:
                    covered_bits[local_index, offset // 32] |= 1 << offset % 32
                    features[local_index, COVERAGE] += (
                        _count_characters(token, offset - first, offset - first + 1) / name_length
                    )
            features[local_index, MATCH_LENGTH] = max(features[local_index, MATCH_LENGTH], length)
            features[local_index, SPECIFICITY] += 1 / len(users)
    return features


@inlined
def _count_characters(data: Bytes, start: int, end: int) -> int:
    count = 0
    for position in range(start, end):
        count += data[position] & 0xC0 != 0x80
    return count


@compiled
def _find_users(names: NameTable, post_index: PostIndex, context: QueryContext, token: Bytes) -> Ids:
    """Return the visible users whose name contains `token`, or none if there are too many."""
    rarest = second = find_entries(names, token, np.bool_(False))
    for start in range(1, len(token) - CODE_LENGTH + 1):
        if _count_entries(rarest) > _MAX_USERS_PER_TOKEN:  # a match has the entries of every part of the token
            others = find_entries(names, token[start:], np.bool_(False))
            if _count_entries(others) < _count_entries(rarest):
                rarest, second = others, rarest
            elif start == 1 or _count_entries(others) < _count_entries(second):
                second = others
    users, count = np.empty(_MAX_USERS_PER_TOKEN, np.int32), 0
    for level, entries in enumerate(rarest):
        other_entries, position = second[level], 0
        for entry in entries:
            user = entry & 0xFFFF_FFFF
            while position < len(other_entries) and other_entries[position] & 0xFFFF_FFFF < user:
                position += 1
            if position == len(other_entries) or other_entries[position] & 0xFFFF_FFFF != user:
                continue
            is_new = find_substring(names.data, names.spans[user, 0], names.spans[user, 1], token) >= 0
            for found_user in users[: count * is_new]:
                is_new &= found_user != user
            if is_new and is_user_visible(post_index, context, user, context.time_cutoff_row):
                if count == _MAX_USERS_PER_TOKEN:
                    return users[:0]
                users[count], count = user, count + 1
    return users[:count]


@inlined
def _count_entries(levels: tuple[Entries, Entries]) -> int:
    return len(levels[0]) + len(levels[1])
