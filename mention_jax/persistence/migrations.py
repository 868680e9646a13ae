"""Reads the weights, posts and journals of older formats. No stored weight changes."""

import json
import sqlite3
from datetime import datetime

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from mention_jax.features import schema
from mention_jax.features.embedding_refresh import STALE_COUNT_KEY
from mention_jax.features.user_embeddings import UserEmbeddings
from mention_jax.models.base import Weights
from mention_jax.models.live_hmnn.calibration import INITIAL_CALIBRATION
from mention_jax.persistence.changes import FORGET_POST, FORGET_USER, OBSERVE, Change, hash_handle, plan_alias_forgets
from mention_jax.runtime.arrays import NO_IDS, Ragged
from mention_jax.store.building import concatenate_columns, index_posts
from mention_jax.store.catalog import Catalog
from mention_jax.store.columns import PostColumns, compute_post_scopes
from mention_jax.store.context import NO_ROW
from mention_jax.store.history import RAW_SCHEMA, History
from mention_jax.types import Post


def migrate_weights(version: int, model: str, weights: Weights) -> Weights:
    """Give `live-hmnn` a zero row of weights for each input column that was added after format `version`."""
    if model != "live-hmnn" or version >= schema.LATEST_FORMAT:
        return weights
    weights = weights | (_build_format_2_weights(len(weights["signals.bias"])) if version < 2 else {})
    weights |= _build_format_3_weights(weights) if version < 3 else {}
    candidate, affinity, slot, count, word, draft = (layout.column_formats <= version for layout in schema.LAYOUTS)
    stored_row_masks = {  # each in the order in which the network concatenates the layer's inputs
        "base": np.r_[candidate, True],  # the last entry is the bias
        "signals.kernel": np.r_[candidate, candidate, affinity],
        "context.kernel": np.r_[candidate, candidate, draft],
        "situation.kernel": np.r_[candidate, candidate, draft],
        "slots.kernel": slot,
        "words.counts.kernel": count,
        "words.facts.kernel": word,
        "words.hidden.kernel": word,
    }
    for name, is_stored in stored_row_masks.items():
        stored, weights[name] = weights[name], np.zeros((len(is_stored), *weights[name].shape[1:]), np.float32)
        weights[name][is_stored] = stored
    for name in ("base_offsets.kernel", "base_offsets.bias"):  # a column for each row of the base
        stored, is_stored = weights[name], stored_row_masks["base"]
        weights[name] = np.zeros((*stored.shape[:-1], len(is_stored)), np.float32)
        weights[name][..., is_stored] = stored
    return weights


def _build_format_3_weights(weights: Weights) -> Weights:
    """Return zero layers for the situation, which then has no effect, and a calibration for prefixes."""
    layers = {
        "situation": (len(weights["context.kernel"]), 32),
        "base_offsets": (32, len(weights["base"])),
        "state_gates": (32, len(weights["signals.bias"])),
    }
    added = {"prefix_calibration": INITIAL_CALIBRATION.prefix_calibration, STALE_COUNT_KEY: np.array(0)}
    for layer, shape in layers.items():
        added |= {f"{layer}.kernel": np.zeros(shape, np.float32), f"{layer}.bias": np.zeros(shape[1:], np.float32)}
    return added


def _build_format_2_weights(dim: int) -> Weights:
    """Return empty user embeddings and a zero word encoder, without the rows that the schema determines.

    The sizes are literals, because they belong to format 2 and must not follow later changes to the network.
    """
    layers = {"counts": (0, 16), "facts": (0, 16), "activity": (4, 16), "hidden": (0, 32), "gates": (32, 16)}
    shapes: dict[str, tuple[int, ...]] = {"read_words.kernel": (16, dim)}
    for layer, shape in layers.items():
        shapes |= {f"words.{layer}.kernel": shape, f"words.{layer}.bias": shape[1:]}
    embeddings = UserEmbeddings(np.zeros(0, np.int32), np.zeros((0, 1, 2, 48), np.float32))
    return embeddings.to_weights() | {name: np.zeros(shape, np.float32) for name, shape in shapes.items()}


def migrate_posts(posts: pa.Table, catalog: Catalog) -> History:
    """Index the one table that model formats 1 and 2 have."""
    authors, channels = (np.array(posts[name], np.int32) for name in ("author", "channel"))
    mentions, words, is_private = (
        Ragged.from_arrow(posts["mentions"]),
        Ragged.from_arrow(posts["words"]),
        np.array(posts["private"], np.bool_),
    )
    id_arrays = (authors, mentions.values, channels, words.values)
    for ids, id_map in zip(id_arrays, (catalog.users, catalog.users, catalog.channels, catalog.words), strict=True):
        if len(ids) and not 0 <= ids.min() <= ids.max() < len(id_map):  # compiled code checks no bounds
            raise ValueError("a post refers to a user, channel or word that is not listed")
    users, is_use_private = np.r_[authors, mentions.values], np.r_[is_private, is_private[mentions.get_row_indices()]]
    private_profiles = {}
    for user in np.setdiff1d(users[is_use_private], users[~is_use_private]).tolist():
        if profile := catalog.profiles.get(user):
            private_profiles[catalog.users.names[user]] = replace(profile, is_private=True)
    catalog.put_profiles(private_profiles)
    times, digests = np.array(posts["time"], np.float64), np.array(posts["digest"], np.uint32)
    scopes = compute_post_scopes(authors, channels, is_private)
    post_columns = concatenate_columns(
        [PostColumns(times, NO_IDS, authors, channels, scopes, digests, mentions, words)], len(posts)
    )
    return index_posts(posts.select(RAW_SCHEMA.names).cast(RAW_SCHEMA), post_columns, catalog)


def migrate_journal(database: sqlite3.Connection, history: History | None) -> list[Change]:
    """Return the changes of a format 1 journal, which has the surviving posts and the forgets, in no common order.

    `history` is that of the model that the journal was written for.
    """
    forgets = [Change(FORGET_POST, key) for (key,) in database.execute("SELECT id FROM forgotten_posts ORDER BY 1")]
    forgets += [
        Change(FORGET_USER, key) for (key,) in database.execute("SELECT digest FROM forgotten_users ORDER BY 1")
    ]
    forgotten_keys, earlier, later = {change.key for change in forgets}, list[Change](), list[Change]()
    rows = database.execute(
        "SELECT id, author, time, text, mentions, channel, reply_to, private FROM posts ORDER BY arrival"
    )
    for key, author, time, text, mentions, channel, reply_to, is_private in rows:
        stored = history.get_post(row) if history and (row := history.find_row(key)) != NO_ROW else None
        is_private = bool(is_private or (stored and stored.private))
        post = Post(
            key, author, datetime.fromisoformat(time), text, json.loads(mentions), channel, reply_to, is_private
        )
        # A forget erased what it covered, so a post came after it if it would cover that post or the model's copy.
        handles = (author, *(post.mentions or ()), stored.author if stored else author)
        is_earlier = forgotten_keys.isdisjoint([key, *map(hash_handle, handles)])
        (earlier if is_earlier else later).append(Change(OBSERVE, key, post))
    changes = earlier + forgets + later
    return changes + (plan_alias_forgets(history, changes) if history else [])
