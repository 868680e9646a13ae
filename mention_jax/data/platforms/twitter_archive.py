"""The archive of one X or Twitter account. Each .js file is one assignment, whose value is parsed as JSON."""

import html
import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import count
from pathlib import PurePath
from typing import TypeVar

from mention_jax.data.json_records import ErrorHandler, decode_records, raise_error
from mention_jax.data.platforms import twitter_v1
from mention_jax.data.platforms.builder import AwareDatetime, ExportBuilder, Record
from mention_jax.data.platforms.spans import find_reply_prefix_end
from mention_jax.data.platforms.twitter_text import find_mention_spans
from mention_jax.data.sources import Source, wrap_file_errors
from mention_jax.errors import MentionError

T = TypeVar("T")
_FILE_START = re.compile(
    rb"(?:\xef\xbb\xbf)?\s*window\.YTD\.(tweets?|account|note_tweet|twitter_circle_tweets?|protected_history)\.part"
)
_ACCOUNT_FILE, _NOTES_FILE, _PROTECTION_FILE = "account.js", "note-tweet.js", "protected-history.js"
_CIRCLE_STEMS = ("twitter-circle-tweet", "twitter-circle-tweets")
_NOTE_PREFIX_LENGTH = 20  # leading characters of a note that must occur in its truncated tweet


class Account(Record, rename="camel"):
    account_id: str
    username: str
    account_display_name: str = ""


class NoteText(Record):
    text: str


class Note(Record, rename="camel"):
    created_at: AwareDatetime
    core: NoteText


class Edits(Record, rename="camel"):
    edit_tweet_ids: Sequence[str] = ()
    initial: "Edits | None" = None
    edit: "Edits | None" = None
    edit_control_initial: "Edits | None" = None

    def get_tweet_ids(self) -> Sequence[str]:
        inner = self.initial or self.edit or self.edit_control_initial
        return inner.get_tweet_ids() if inner else self.edit_tweet_ids


class Item(twitter_v1.Tweet):
    tweet: "Item | None" = None  # older archives have no such wrapper
    edit_info: Edits | None = None


class ProtectionChange(Record, rename="camel"):
    action: str
    protected_at: AwareDatetime | None = None


class Wrapper(Record, rename="camel"):
    account: Account | None = None
    note_tweet: Note | None = None
    protected_history: ProtectionChange | None = None


def matches_format(source: Source, head: bytes) -> bool:
    # The variable's name does not identify a file: other files than tweets.js may assign to `window.YTD.tweet`.
    return bool(_FILE_START.match(head)) and not source.name.startswith("deleted-")


def read_export(sources: Sequence[Source], builder: ExportBuilder) -> None:
    directories: dict[PurePath, list[Source]] = {}
    for source in sources:
        if source.name not in (_ACCOUNT_FILE, _NOTES_FILE, _PROTECTION_FILE):
            directories.setdefault(source.path.parent, []).append(source)
    for tweet_files in directories.values():
        with wrap_file_errors(tweet_files[0].path):
            _read_archive(tweet_files, builder)


def _read_archive(tweet_files: Sequence[Source], builder: ExportBuilder) -> None:
    """Read one archive. An invalid record in a file of restrictions raises, since skipping it would expose tweets."""
    find_sibling, skip_malformed = tweet_files[0].find_sibling, builder.statistics.skip_malformed
    circle_files = {source.path: source for source in tweet_files if _is_circle_file(source)}
    tweets = [
        tweet
        for source in tweet_files
        if source.path not in circle_files
        for tweet in _read_tweets(source, skip_malformed)
    ]
    for path, source in ({source.path: source for source in _find_circle_files(tweet_files[0])} | circle_files).items():
        circle_tweets = _read_tweets(source, raise_error)
        builder.restricted_ids.update(tweet.id_str for tweet in circle_tweets)
        if path in circle_files and circle_tweets:
            known_ids = {tweet.id_str for tweet in tweets}
            tweets += [tweet for tweet in circle_tweets if tweet.id_str not in known_ids]
    accounts = [
        item.account for item in _read_items(find_sibling(_ACCOUNT_FILE), Wrapper, skip_malformed) if item.account
    ]
    if not accounts:
        raise MentionError(f"{_ACCOUNT_FILE}, which identifies the author, is missing from this directory")
    if _is_protected(find_sibling(_PROTECTION_FILE)):
        builder.restricted_authors.add(accounts[0].account_id)
    notes = [
        item.note_tweet for item in _read_items(find_sibling(_NOTES_FILE), Wrapper, skip_malformed) if item.note_tweet
    ]
    builder.add_records(tweets, _ArchiveReader(builder, accounts[0], tweets, notes).add_tweet)


def _is_circle_file(source: Source) -> bool:
    with wrap_file_errors(source.path):
        start = _FILE_START.match(source.read_bytes(1 << 10))
    return source.name.startswith(_CIRCLE_STEMS) or bool(start and b"circle" in start[1])


def _find_circle_files(tweet_file: Source) -> Iterator[Source]:
    """Yield the Twitter Circle files beside `tweet_file`, which restrict its tweets even if they are not selected."""
    for stem in _CIRCLE_STEMS:
        for part in count():
            if source := tweet_file.find_sibling(f"{stem}-part{part}.js" if part else f"{stem}.js"):
                yield source
            elif part:
                break


def _is_protected(history_file: Source | None) -> bool:
    """Return whether the latest change protected the account. The setting applies to earlier tweets too."""
    changes = [
        item.protected_history for item in _read_items(history_file, Wrapper, raise_error) if item.protected_history
    ]
    states = [
        (change.protected_at.timestamp() if change.protected_at else 0.0, change.action.lower() != "unprotect")
        for change in changes
    ]
    return bool(states) and max(states)[1]


def _read_tweets(source: Source, on_error: ErrorHandler) -> list[Item]:
    return [item.tweet or item for item in _read_items(source, Item, on_error)]


def _read_items(source: Source | None, record_type: type[T], on_error: ErrorHandler) -> list[T]:
    if source is None:
        return []
    with wrap_file_errors(source.path):
        return decode_records(source.read_bytes().partition(b"=")[2], record_type, on_error)


class _ArchiveReader:
    def __init__(self, builder: ExportBuilder, account: Account, tweets: Sequence[Item], notes: Sequence[Note]) -> None:
        self._builder, self._tweets = builder, tweets
        self._author = twitter_v1.User(account.account_id, account.username, account.account_display_name)
        self._notes: dict[int, list[str]] = {}  # by Unix second
        for note in notes:
            self._notes.setdefault(int(note.created_at.timestamp()), []).append(note.core.text)

    def add_tweet(self, tweet: Item) -> None:
        tweet.user = self._author
        for earlier_id in tweet.edit_info.get_tweet_ids()[:-1] if tweet.edit_info else ():
            self._builder.add_tombstone(earlier_id, "replaced by an edit")
        if self._notes and tweet.full_text:
            self._complete_text(tweet, tweet.full_text)
        # In an archive, the range starts at 0 even if the reply has a prefix.
        if tweet.in_reply_to_status_id_str and not (tweet.display_text_range and tweet.display_text_range[0]):
            is_self_reply = tweet.in_reply_to_user_id_str == self._author.id_str
            tweet.display_text_range = (self._find_inherited_prefix_end(tweet), 0) if is_self_reply else None
        twitter_v1.add_tweet(self._builder, tweet)

    @cached_property
    def _tweet_by_id(self) -> dict[str | None, Item]:
        return {tweet.id_str: tweet for tweet in self._tweets}

    def _find_inherited_prefix_end(self, tweet: Item) -> int:
        """Return the end of a self-reply's prefix, which has only users whom the parent mentions."""
        text, end = tweet.full_text or "", 0
        if not text.startswith("@") or not (parent := self._tweet_by_id.get(tweet.in_reply_to_status_id_str)):
            return 0
        inherited_keys = {key.lower() for _, _, key in find_mention_spans(parent.full_text or "")}
        for span_start, span_end, key in find_mention_spans(text):
            if text[end:span_start].strip() or key.lower() not in inherited_keys:
                break
            end = span_end
        return end

    def _complete_text(self, tweet: Item, truncated_text: str) -> None:
        time = int(twitter_v1.parse_timestamp(tweet.created_at))
        for note in (note for second in (time, time - 1, time + 1) for note in self._notes.get(second, ())):
            if note[:_NOTE_PREFIX_LENGTH] in html.unescape(truncated_text):
                prefix = (
                    ""
                    if truncated_text.startswith(note[:_NOTE_PREFIX_LENGTH])
                    else truncated_text[: find_reply_prefix_end(truncated_text)]
                )
                tweet.full_text, tweet.entities = f"{prefix} {html.escape(note)}".lstrip(), None
                return
