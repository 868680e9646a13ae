"""Assign channel names. A private post is scoped to its channel name, so no other conversation may have that name."""

from collections.abc import Container, Hashable, Mapping
from itertools import chain, count, groupby
from typing import NamedTuple, TypeVar

import pyarrow as pa
import pyarrow.compute as pc

from mention_jax.data.directory import Directory
from mention_jax.text.redaction import redact_column, redact_strings

Key = TypeVar("Key", bound=Hashable)


class NameRequest(NamedTuple):
    rank: int  # on a collision, the lowest rank keeps `name`
    name: str
    suffix: str  # appended to `name` on a collision


def assign_channel_names(requests: Mapping[Key, NameRequest]) -> dict[Key, str]:
    """Return a distinct, redacted name for each key. A name never depends on the requests of a higher rank."""
    preferred_names = dict(zip(requests, redact_strings([request.name for request in requests.values()]), strict=True))
    names, used_names = dict[Key, str](), set[str]()
    for _, keys in groupby(sorted(requests, key=lambda key: requests[key].rank), lambda key: requests[key].rank):
        colliding_keys = []
        for key in keys:
            if preferred_names[key] in used_names:
                colliding_keys.append(key)
            else:
                names[key] = preferred_names[key]
                used_names.add(names[key])
        for key in colliding_keys:
            names[key] = _find_unused_name(f"{preferred_names[key]}-{requests[key].suffix}", used_names)
            used_names.add(names[key])
    return names


def redact_channels(channels: pa.ChunkedArray) -> pa.Array:
    """Return `channels` redacted. Distinct names stay distinct, even two e-mail addresses."""
    encoded = channels.combine_chunks().dictionary_encode()
    redacted, changed_count = redact_column(encoded.dictionary)
    if changed_count:
        pairs = enumerate(zip(encoded.dictionary.to_pylist(), redacted.to_pylist(), strict=True))
        names = assign_channel_names({old: NameRequest(old != new, new, str(index)) for index, (old, new) in pairs})
        redacted = pa.array([names[name] for name in encoded.dictionary.to_pylist()], pa.string())
    return redacted.take(encoded.indices)


def rename_channels(posts: pa.Table, new_names: Mapping[str, str]) -> pa.Table:
    channels = posts["channel"].combine_chunks().dictionary_encode()
    names = pa.array([new_names.get(name, name) for name in channels.dictionary.to_pylist()], pa.string())
    return posts.set_column(posts.schema.get_field_index("channel"), "channel", names.take(channels.indices))


def separate_private_channels(exports: Mapping[str, tuple[pa.Table, Directory]]) -> tuple[list[pa.Table], Directory]:
    """Return each platform's posts and one directory.

    A private channel whose name another platform has gets its platform as a suffix.
    """
    if len(exports) < 2:
        return [posts for posts, _ in exports.values()], next((each for _, each in exports.values()), Directory())
    requests, private_names = dict[tuple[str, str], NameRequest](), dict[str, list[str]]()
    for platform, (posts, directory) in exports.items():
        private_names[platform] = pc.unique(posts["channel"].filter(posts["private"])).drop_null().to_pylist()
        private_names[platform] += [name for name, each in directory.memberships.items() if each.is_private]
        public_names = set(pc.unique(posts["channel"]).drop_null().to_pylist()).difference(private_names[platform])
        requests |= {("", name): NameRequest(0, name, "") for name in public_names}
        requests |= {(platform, name): NameRequest(1, name, platform) for name in private_names[platform]}
    names = assign_channel_names(requests)
    tables, merged = [], Directory()
    for platform, (posts, directory) in exports.items():
        new_names = {name: names[platform, name] for name in private_names[platform]}
        tables.append(rename_channels(posts, new_names))
        memberships = {new_names.get(name, name): each for name, each in directory.memberships.items()}
        merged = merged.merge(Directory(directory.profiles, memberships))
    return tables, merged


def _find_unused_name(name: str, used_names: Container[str]) -> str:
    candidates = chain([name], (f"{name}-{number}" for number in count(2)))
    return next(candidate for candidate in candidates if candidate not in used_names)
