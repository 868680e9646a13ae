"""The public object: a trained model with the history that it reads, and its constructors."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime
from functools import partial
from os import PathLike
from pathlib import Path
from threading import Lock
from typing import Any

import pyarrow as pa

from mention_jax.data.corpus import SCHEMA, Corpus
from mention_jax.data.tables.draft_table import BATCH_ROWS, validate_drafts
from mention_jax.errors import MentionError
from mention_jax.models.base import Model
from mention_jax.models.explanations import explain_rankings
from mention_jax.models.ordering import submit_ordered
from mention_jax.models.registry import DEFAULT_MODEL, build_settings, find_unused_settings, get_model_class
from mention_jax.models.settings import Settings
from mention_jax.persistence.changes import (
    Change,
    apply_changes,
    plan_forgets,
    plan_observes,
    plan_updates,
    wrap_directory_change,
)
from mention_jax.persistence.checkpoint_directory import compute_fingerprint, open_checkpoint_directory
from mention_jax.persistence.directory_changes import plan_members_change, plan_rename, plan_users_change
from mention_jax.persistence.manifest import CHECKPOINTS_NAME
from mention_jax.persistence.model_directory import (
    SaveState,
    apply_deletions,
    check_replaceable,
    load_model,
    save_model,
)
from mention_jax.retrieval.filters import DraftColumns
from mention_jax.retrieval.query_batch import QueryBatch
from mention_jax.retrieval.rankings import RESULT_SCHEMA, RankedBatch
from mention_jax.runtime.files import wrap_write_errors
from mention_jax.runtime.garbage_collection import pause_garbage_collector
from mention_jax.store.building import build_history
from mention_jax.store.history import History
from mention_jax.store.split import Split
from mention_jax.training import hosts
from mention_jax.training.metrics_log import LOGS_NAME
from mention_jax.training.progress import describe_devices
from mention_jax.training.task import RunOptions
from mention_jax.types import Arguments, Draft, ForgetRequest, MembersRequest, Post, RenameRequest, Suggestion, User
from mention_jax.validation import validate_arguments


class Recommender:
    """Created by `create`, `train` or `load`. Threads may share one; a lock serializes their calls."""

    def __init__(self, model: Model[Any], save_state: SaveState | None = None) -> None:
        self.model, self.lock, self._save_state = model, Lock(), save_state or SaveState()

    def __repr__(self) -> str:
        history = self.model.history
        user_count = len(history.users.ids) - len(history.users.former_keys)
        return f"Recommender({self.model.name}, {history.size:,} posts, {user_count:,} users)"

    def recommend(
        self,
        text: str,
        author: str,
        k: int = 5,
        *,
        channel: str | None = None,
        reply_to: str | None = None,
        time: datetime | None = None,
        prefix: str = "",
        candidates: Sequence[str] | None = None,
        exclude: Sequence[str] = (),
        explain: bool = False,
    ) -> list[Suggestion]:
        """Return up to `k` users to mention, best first; never the author or someone already mentioned in the text.

        Args:
            reply_to: The id of the post that the draft answers.
            time: Sets the ages of earlier posts. The default is just after the newest known post.
            prefix: Keeps users who have a handle, name or alias with a segment that starts with it.
            candidates: Ranks exactly these handles, known or not, instead of retrieving some.
            exclude: Handles to leave out.
            explain: Adds to each suggestion the reasons, posts and signals that led to it.
        """
        draft = Draft(text, author, channel, reply_to, time, prefix, candidates, exclude)
        return self.recommend_many([draft], k, explain=explain)[0]

    def recommend_many(self, drafts: Iterable[Draft], k: int = 5, *, explain: bool = False) -> list[list[Suggestion]]:
        """Return the result of `recommend` for each draft, computed in batches."""
        k = validate_arguments(Arguments, k=k, explain=explain).k
        drafts = list(drafts) if isinstance(drafts, Iterable) else [drafts]
        if not all(isinstance(draft, Draft) for draft in drafts):
            raise MentionError("recommend_many takes a list of Draft objects")
        # Drafts by one author share work, so they go into the same batch.
        order = sorted(range(len(drafts)), key=lambda index: drafts[index].author)
        batches = (
            DraftColumns.from_drafts([drafts[index] for index in order[start : start + BATCH_ROWS]])
            for start in range(0, len(drafts), BATCH_ROWS)
        )
        suggestions = [each for batch in self._rank_batches(batches, k, explain) for each in batch.to_suggestions()]
        by_index = dict(zip(order, suggestions, strict=True))
        return [by_index[index] for index in range(len(drafts))]

    def recommend_table(self, drafts: Any, k: int = 5) -> pa.Table:
        """Return what `recommend` gives for each row, in input order, as the list columns `users` and `scores`.

        Args:
            drafts: Whatever `pyarrow.table` accepts, with the fields of `Draft` as columns. Only `text` and `author`
                are required.
        """
        return pa.Table.from_batches(self.recommend_batches([drafts], k), RESULT_SCHEMA)

    def recommend_batches(self, tables: Iterable[Any], k: int = 5) -> Iterator[pa.RecordBatch]:
        """Stream `recommend_table` over consecutive parts of one table, in constant memory."""
        k = validate_arguments(Arguments, k=k).k
        batches = map(DraftColumns.from_table, validate_drafts(tables, self.model.history.get_visible_handles()))
        return map(RankedBatch.to_record_batch, self._rank_batches(batches, k, explain=False))

    def _rank_batches(self, batches: Iterable[DraftColumns], k: int, explain: bool) -> Iterator[RankedBatch]:
        """Submit each batch before waiting for the previous one, so that the host and the device overlap."""
        pending: list[Callable[[], RankedBatch]] = []
        for drafts in batches:
            pending.append(self._submit_batch(drafts, k, explain))
            if len(pending) > 1:
                yield pending.pop(0)()
        yield from (wait_for_batch() for wait_for_batch in pending)

    def _submit_batch(self, drafts: DraftColumns, k: int, explain: bool) -> Callable[[], RankedBatch]:
        with self.lock:
            model, history = self.model, self.model.history
            queries = QueryBatch.from_drafts(history, drafts, k)
            wait_for_rankings = submit_ordered(model, queries, drafts.channels)
            batch = partial(
                RankedBatch, history.users.get_table(), history.catalog.profiles, queries.filters.unknown_handles
            )
            if not explain:
                return lambda: batch(wait_for_rankings())
            rankings = wait_for_rankings()
            return partial(batch, rankings, explain_rankings(model, queries, rankings))

    def observe(self, post: Post) -> None:
        """Add a post to the history, for the very next suggestion. A known id can only make its post private."""
        if not isinstance(post, Post):
            raise MentionError(f"observe takes a Post, not {type(post).__name__}")
        self.observe_many([post])

    def observe_many(self, posts: Iterable[Post]) -> None:
        """Call `observe` for each post, or for none if one is invalid."""
        posts = list(posts) if isinstance(posts, Iterable) else [posts]
        if not all(isinstance(post, Post) for post in posts):
            raise MentionError("observe_many takes a list of Post objects")
        self._make_changes(lambda history: plan_observes(history, posts))

    def update_post(self, post: Post) -> None:
        """Replace the post that has this id. An unknown id changes nothing, and a private post stays private."""
        if not isinstance(post, Post):
            raise MentionError(f"update_post takes a Post, not {type(post).__name__}")
        self._make_changes(lambda history: plan_updates(history, [post]))

    def forget(self, *, post: str | None = None, user: str | None = None) -> None:
        """Remove a post, by id, or a user from the history. One that is not there changes nothing.

        The weights keep what they learnt until the model is trained again.
        """
        validate_arguments(ForgetRequest, post=post, user=user)
        self.forget_many(posts=[post] if post else [], users=[user] if user else [])

    def forget_many(self, *, posts: Iterable[str] = (), users: Iterable[str] = ()) -> None:
        """Call `forget` for each id and handle."""
        arguments = validate_arguments(Arguments, posts=posts, users=users)
        self._make_changes(lambda history: plan_forgets(history, arguments.posts, arguments.users))

    def update_users(self, users: Iterable[User], *, complete: bool = False) -> None:
        """Add users to the directory, or replace their entries. No entry changes if one is invalid.

        With `complete`, the directory lists everyone from now on, and a handle that it lacks is not a user.
        """
        complete = validate_arguments(Arguments, complete=complete).complete
        with pause_garbage_collector():
            users = list(users) if isinstance(users, Iterable) else [users]
            if not all(isinstance(user, User) for user in users):
                raise MentionError("users must be a list of User objects")
            self._make_changes(lambda _: wrap_directory_change(plan_users_change(users, complete)))
            with self.lock:
                self.model.history.catalog.index_names()
                self.model.history.get_mention_finder()

    def rename_user(self, handle: str, new_handle: str) -> None:
        """Give a user another handle. Their history stays, and `handle` still identifies them."""
        request = validate_arguments(RenameRequest, handle=handle, new_handle=new_handle)
        self._make_changes(
            lambda history: wrap_directory_change(plan_rename(history, request.handle, request.new_handle))
        )

    def set_channel_members(self, channel: str, members: Iterable[str] | None, *, private: bool = False) -> None:
        """Set all members of a channel, or None if they are unknown.

        A channel counts as private if its newest post is, or with `private`.
        """
        request = validate_arguments(MembersRequest, channel=channel, members=members, private=private)
        self._make_changes(lambda history: wrap_directory_change(plan_members_change(history, request)))

    def save(self, folder: str | PathLike[str], *, overwrite: bool = False) -> None:
        """Save the model and its history atomically, merged with the changes in the directory's journal.

        Without `overwrite`, the directory must be new or hold what this object last loaded from it or saved to it.
        """
        model_directory = Path(validate_arguments(Arguments, folder=folder, overwrite=overwrite).folder).expanduser()
        with self.lock:
            self.model = save_model(self.model, self._save_state, model_directory, overwrite)

    def _make_changes(self, plan_changes: Callable[[History], list[Change]]) -> None:
        with self.lock:
            changes = plan_changes(self.model.history)
            apply_changes(self.model.history, changes)
            self._save_state.changes += (change._replace(post=None) for change in changes)


def load(folder: str | PathLike[str], *, precision: str = "float32") -> Recommender:
    """Open a saved model, with its journal's changes. It needs no corpus, and runs no code from the directory.

    Args:
        precision: Of the neural models' matrix products on a GPU: "float32", "tf32" or "float16".
    """
    loaded = load_model(Path(validate_arguments(Arguments, folder=folder, precision=precision).folder).expanduser())
    return Recommender(loaded.model.with_precision(precision), loaded.build_save_state())


def create(corpus: Corpus | None = None) -> Recommender:
    """Return `live-hmnn` with its pretrained weights, over `corpus` or with no posts. Nothing is trained."""
    from mention_jax.models.live_hmnn.model import LiveHmnn
    from mention_jax.models.live_hmnn.pretrained import SharedWeights

    corpus = Corpus(SCHEMA.empty_table(), "no posts") if corpus is None else corpus
    _check_corpus_type(corpus)
    return Recommender(LiveHmnn.from_shared_weights(build_history(corpus), SharedWeights.from_file()))


def train(
    corpus: Corpus,
    model: str = DEFAULT_MODEL,
    out: str | PathLike[str] | None = None,
    *,
    overwrite: bool = False,
    quiet: bool = False,
    **settings: Any,
) -> Recommender:
    """Fit a model, stopping early on the newest queries. The result's history holds every post.

    With `out`, the model is saved there, and repeating an interrupted call resumes it. `settings` are those of
    docs/models.md, such as `epochs` or `dim`. After `jax.distributed.initialize`, all processes make this call and the
    first one saves.
    """
    out = validate_arguments(Arguments, out=out, overwrite=overwrite, quiet=quiet).out
    resolved = build_settings(model, settings)
    validate_corpus(corpus, quiet, find_unused_settings([model], settings))
    if out is None or not hosts.is_primary_process():
        split = build_split(corpus, "live", resolved.seed, quiet)
        return Recommender(fit_model(split, model, resolved, RunOptions(quiet=quiet)))
    model_directory = Path(out).expanduser()
    check_replaceable(model_directory, None if overwrite else ())
    if hosts.is_single_process():  # other hosts cannot read the journal, and all must have the same posts
        corpus = apply_deletions(corpus, model_directory)
    split = build_split(corpus, "live", resolved.seed, quiet)
    with (
        wrap_write_errors(model_directory),
        open_checkpoint_directory(model_directory / CHECKPOINTS_NAME, split, model, resolved) as checkpoints,
    ):
        run = RunOptions(checkpoints, quiet, log_directory=model_directory / LOGS_NAME)
        recommender = Recommender(fit_model(split, model, resolved, run))
        del split  # frees the training examples
        recommender.save(model_directory, overwrite=overwrite)
    return recommender


def _check_corpus_type(corpus: object) -> None:
    if not isinstance(corpus, Corpus):
        raise MentionError(f"expected a corpus from read_corpus, not {type(corpus).__name__}")


def validate_corpus(corpus: Corpus, quiet: bool, unused_settings: Sequence[str] = ()) -> None:
    _check_corpus_type(corpus)
    if not len(corpus.get_query_rows()):
        raise MentionError(f"{corpus.source}: no post mentions another user, so there is nothing to learn from")
    if not quiet:
        skipped = "".join(f"; skipped {count:,} ({reason})" for reason, count in corpus.skipped.items())
        read = f"{corpus.source}: {len(corpus):,} posts, {len(corpus.get_query_rows()):,} queries{skipped}"
        print(describe_devices(), read, sep="\n", file=sys.stderr)
        if unused_settings:
            print(f"Settings of other models, not used: {', '.join(unused_settings)}", file=sys.stderr)


def build_split(corpus: Corpus, protocol: str, seed: int, quiet: bool = True) -> Split:
    return Split.from_history(build_history(corpus, quiet), protocol, seed)


def fit_model(split: Split, model: str, settings: Settings, run: RunOptions) -> Model[Any]:
    if not hosts.is_single_process():
        hosts.check_same_training(compute_fingerprint(split, model, settings))
    model_class, history = get_model_class(model), split.history
    if not model_class.learns_from_private_posts:
        split = split.get_or_compute(Split.select_public, settings.seed)
    limited = split.get_or_compute(Split.limit_validation, model_class.max_validation_queries)
    fitted = model_class.fit(limited, model_class.resolve_settings(settings, split), run)
    return fitted if split.history is history else fitted.bind_history(history)
