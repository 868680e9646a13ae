"""A model directory's one state: the base that `model.json` names, with the journal's later changes applied.

A save writes a new state directory and then replaces `model.json`, so a reader or a crash sees the old base or the new
one, never a mixture.
"""

import json
import shutil
from collections.abc import Container, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple
from uuid import uuid4
from zipfile import BadZipFile

import pyarrow as pa
from filelock import FileLock

from mention_jax.data.corpus import Corpus
from mention_jax.errors import MentionError
from mention_jax.models.base import Model
from mention_jax.models.registry import build_settings, get_model_class
from mention_jax.persistence.changes import (
    DIRECTORY,
    FORGET_POST,
    FORGET_USER,
    OBSERVE,
    UPDATE,
    Change,
    apply_changes,
    hash_handle,
)
from mention_jax.persistence.journal import Cursor, Journal
from mention_jax.persistence.manifest import (
    FORMAT_VERSION,
    JOURNAL_NAME,
    MANIFEST_NAME,
    REVISION_PATTERN,
    Manifest,
    read_manifest,
)
from mention_jax.persistence.state_files import read_state, write_state
from mention_jax.runtime.files import create_file, sync_directory, wrap_write_errors
from mention_jax.runtime.mapped_tables import spool_tables
from mention_jax.store.building import build_history
from mention_jax.store.compaction import compact_history, iterate_posts
from mention_jax.store.context import NO_ROW
from mention_jax.store.history import History


class _Position(NamedTuple):
    cursor: Cursor  # in the directory's journal
    change_count: int  # of `SaveState.changes` that the directory has


@dataclass
class SaveState:
    """What a history in memory and the directories that it came from or went to have of each other."""

    changes: list[Change] = field(default_factory=list)  # made in memory, without their posts
    positions: dict[str, _Position] = field(default_factory=dict)  # by the manifest's `save_id`


class LoadedModel(NamedTuple):
    model: Model[Any]
    manifest: Manifest
    cursor: Cursor  # in the directory's journal

    def build_save_state(self) -> SaveState:
        return SaveState([], {self.manifest["save_id"]: _Position(self.cursor, 0)})


def load_model(model_directory: Path) -> LoadedModel:
    model, manifest = _load_base(model_directory)
    cursor = Cursor(*manifest["journal"] or ())
    if (model_directory / JOURNAL_NAME).exists():
        with closing(Journal(model_directory / JOURNAL_NAME)) as journal:
            cursor = replay_journal(journal, cursor, model.history)
    return LoadedModel(model, manifest, cursor)


def replay_journal(journal: Journal, cursor: Cursor, history: History, is_new_model: bool = False) -> Cursor:
    with journal.begin():
        changes, cursor = journal.read_changes(cursor, history)
    apply_changes(history, changes, is_new_model)
    return cursor


@contextmanager
def open_journal(path: Path, model_directory: Path) -> Iterator[Journal]:
    """Yield a journal for writing. It is created, or migrated against the directory's model, if necessary."""

    def load_history() -> History | None:
        with suppress(MentionError):  # the model may be missing or damaged, and about to be replaced
            return _load_base(model_directory)[0].history
        return None

    with closing(Journal(path, creates=True)) as journal:
        journal.upgrade(load_history)
        yield journal


def save_model(
    model: Model[Any], state: SaveState, model_directory: Path, overwrite: bool, is_compaction: bool = False
) -> Model[Any]:
    """Merge the history with the directory's journal, write it as the new base, and return a model that maps that."""
    with wrap_write_errors(model_directory), FileLock(model_directory / ".save.lock"):
        check_replaceable(model_directory, None if overwrite else state.positions)
        old_id = ""
        with suppress(MentionError):
            old_id = read_manifest(model_directory)["save_id"]
        position, path = state.positions.get(old_id), model_directory / JOURNAL_NAME
        changes = state.changes[position.change_count if position else 0 :]
        cursor, save_id = Cursor(), old_id if is_compaction else uuid4().hex
        if not path.exists() and all(change.kind == OBSERVE for change in changes):
            history = _write_base(model, model_directory, save_id, cursor)
        else:
            with open_journal(path, model_directory) as journal:
                cursor = _merge_journal(journal, position and position.cursor, model.history, changes)
                if position:
                    state.positions[old_id] = _Position(cursor, len(state.changes))
                history = _write_base(model, model_directory, save_id, cursor)
                state.positions[save_id] = _Position(cursor, len(state.changes))
                journal.compact(history, cursor)
        state.positions[save_id] = _Position(cursor, len(state.changes))
    return model.bind_history(history)


def check_replaceable(model_directory: Path, save_ids: Container[str] | None) -> None:
    """Raise if the directory holds a model whose `save_id` is not one of `save_ids`. None allows any."""
    with wrap_write_errors(model_directory):
        has_model = save_ids is not None and (model_directory / MANIFEST_NAME).exists()
    if has_model and read_manifest(model_directory)["save_id"] not in (save_ids or ()):
        raise MentionError(f"{model_directory} already holds a model; choose another directory, or ask to overwrite it")


def apply_deletions(corpus: Corpus, model_directory: Path) -> Corpus:
    """Return the corpus as the journal's forgets and edits leave it, so that no new weights learn from deleted text."""
    if not (model_directory / JOURNAL_NAME).exists():
        return corpus
    with open_journal(model_directory / JOURNAL_NAME, model_directory) as journal, journal.begin():
        changes = [change for change in journal.read_changes(Cursor(), None)[0] if change.kind != DIRECTORY]
    if all(change.kind == OBSERVE and change.post and not change.post.private for change in changes):
        return corpus
    history = build_history(corpus)
    # Posts that the corpus lacks join at the save, so that new ones do not keep an interrupted run from resuming.
    apply_changes(history, [each for each in changes if not each.post or history.find_row(each.key) != NO_ROW], True)
    remaining = replace(corpus, posts=spool_tables(iterate_posts(history)), directory=history.catalog.get_directory())
    return remaining if len(remaining.get_query_rows()) else corpus  # training needs a query; the save still deletes


def _load_base(model_directory: Path) -> tuple[Model[Any], Manifest]:
    while True:
        manifest = read_manifest(model_directory)
        try:
            history, weights = read_state(model_directory / manifest["revision"], manifest)
            name = manifest["model"]
            return get_model_class(name)(history, build_settings(name, manifest["settings"]), weights), manifest
        except PermissionError as error:
            raise MentionError(f"cannot read {error.filename}: only its owner may") from error
        except (OSError, ValueError, LookupError, TypeError, EOFError, BadZipFile, pa.ArrowException) as error:
            if read_manifest(model_directory) == manifest:  # else a save has just replaced that state
                raise MentionError(f"the model in {model_directory} is damaged: {error}") from error


def _merge_journal(journal: Journal, cursor: Cursor | None, history: History, changes: list[Change]) -> Cursor:
    """Apply the journal's changes after `cursor` to `history`, and append `changes`. A forget on either side wins."""
    with journal.begin(writes=True):
        others, end = journal.read_changes(cursor or Cursor(), history)
        apply_changes(history, others, is_new_model=cursor is None)
        forgotten_keys = {change.key for change in changes if change.kind in (FORGET_POST, FORGET_USER)}
        stored = []
        for change in changes:
            if change.kind in (FORGET_POST, FORGET_USER, DIRECTORY):
                stored.append(change)
            elif (row := history.find_row(change.key)) != NO_ROW:
                stored.append(change._replace(post=history.get_post(row)))
            elif change.kind == UPDATE:  # deleted with its new author, whom a model's older copy may not have
                stored.append(Change(FORGET_POST, change.key))
        if others:
            apply_changes(history, stored)

        def needs_entry(change: Change) -> bool:
            """The base has an observed post. It needs an entry only if replaying a forget would delete or alter it."""
            if change.kind != OBSERVE or change.post is None:
                return True
            keys = [change.key, *map(hash_handle, (change.post.author, *(change.post.mentions or ())))]
            return not forgotten_keys.isdisjoint(keys) or journal.has_forget(keys) or journal.has_post(change.key)

        return journal.append(list(filter(needs_entry, stored)), end)


def _write_base(model: Model[Any], model_directory: Path, save_id: str, cursor: Cursor) -> History:
    history, state_directory = compact_history(model.history), model_directory / f"state-{uuid4().hex}"
    try:
        manifest = {
            "format": "mention_jax",
            "version": FORMAT_VERSION,
            "model": model.name,
            "settings": asdict(model.settings),
            "revision": state_directory.name,
            "save_id": save_id,
            "journal": cursor,
            **write_state(history, model.export_weights(), state_directory),
        }
        with create_file(state_directory / MANIFEST_NAME) as file:
            file.write(json.dumps(manifest, indent=2).encode())
        sync_directory(model_directory)
    except BaseException:
        shutil.rmtree(state_directory, ignore_errors=True)
        raise
    (state_directory / MANIFEST_NAME).replace(model_directory / MANIFEST_NAME)
    sync_directory(model_directory)
    for path in model_directory.iterdir():
        if REVISION_PATTERN.fullmatch(path.name) and path != state_directory:
            shutil.rmtree(path, ignore_errors=True)  # Windows keeps a mapped file, until a later save
    return read_state(state_directory, manifest, history.catalog)[0]
