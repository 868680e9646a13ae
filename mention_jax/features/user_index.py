"""Dense indices for the users that one query touches, so that its cost does not grow with the user count."""

from typing import NamedTuple

import numpy as np

from mention_jax.runtime.arrays import Ids
from mention_jax.runtime.jit import compiled, inlined

INITIAL_CAPACITY = np.int64(4_096)
ABSENT_INDEX = 0  # The local index of every user who was not added. Feature arrays are zero in that row.


class LocalUserIndex(NamedTuple):
    local_indices: Ids  # by user id
    user_ids: Ids  # by local index; the last index is shared by users who do not fit, and then is not 0
    last_index: Ids  # one element: the highest local index in use


@compiled
def create_user_index(user_count: int, max_local_count: int) -> LocalUserIndex:
    capacity = min(user_count, max_local_count) + 2
    return LocalUserIndex(np.zeros(user_count, np.int32), np.zeros(capacity, np.int32), np.zeros(1, np.int32))


@inlined
def get_or_add_index(user_index: LocalUserIndex, user: int) -> int:
    """It has no branch, since Numba would then count references to the three arrays at each call."""
    local_indices, user_ids, last_index = user_index
    local_index, next_index = local_indices[np.uint32(user)], last_index[0] + 1
    is_new = local_index == ABSENT_INDEX
    is_added = is_new & (next_index + 1 < len(user_ids))
    user_ids[np.uint32(next_index)] += (user - user_ids[np.uint32(next_index)]) * is_new
    last_index[0] += is_added
    local_indices[np.uint32(user)] = local_index + next_index * is_added
    return local_index + next_index * is_new
