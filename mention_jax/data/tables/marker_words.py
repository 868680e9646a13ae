"""Decide whether a word such as NULL or nan in delimited text is a missing value or a name."""

import re
from collections.abc import Iterable
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc

from mention_jax.data.large_tables import BATCH_ROWS, find_distinct, map_column
from mention_jax.data.tables.missing_values import WORD_MARKERS, replace_with_null
from mention_jax.data.tables.staging import StagedFile
from mention_jax.runtime.mapped_tables import iterate_chunks

_WORDS = "|".join(sorted(WORD_MARKERS))
_MENTIONED_WORD = rf"(?i)(?:^|[^\w])[@＠]({_WORDS})\b"
_LISTED_WORD = rf"(?i)[@＠\"']({_WORDS})\b"


class MarkerWordResolver:
    def __init__(self, staged: pa.Table, files: Iterable[StagedFile]) -> None:
        self._staged = staged
        self._certain_authors = {author for file in files for author in file.certain_authors}

    def replace_markers(self, posts: pa.Table, file: StagedFile) -> pa.Table:
        """Return `posts`, the rows of `file`, with nulls for the words that stand for a missing value."""
        words = {name: markers & WORD_MARKERS for name, markers in file.markers.items()}
        if not any(words.values()):
            return posts
        optional_words = words["channel"] | words["reply_to"]
        listed_words = words["mention_cell"] - optional_words
        users = {word for word in words["author"] | listed_words if self._is_user(word, file, word in optional_words)}
        names = {
            "id": {word for word in words["id"] if _is_name_by_convention(word, file, ["id", "reply_to"])},
            "channel": {word for word in words["channel"] if _is_name_by_convention(word, file, ["channel"])},
            "author": users,
            "mention_cell": users & listed_words & self._authors if users else users,
        }
        for name, kept_words in (names | {"reply_to": names["id"]}).items():
            if markers := frozenset(words[name] - kept_words):
                posts = _replace_in_column(posts, name, markers)
        return posts

    def _is_user(self, word: str, file: StagedFile, is_marker_elsewhere: bool) -> bool:
        if word in self._certain_authors or word in self._mentioned_words:
            return True
        if is_marker_elsewhere:
            return False
        key = word.casefold()
        is_only_spelling = all(author == word or author.casefold() != key for author in self._authors)
        if is_only_spelling and key in map(str.casefold, self._mentioned_words):
            return True
        has_empty_authors = word.islower() and "" in file.markers["author"]
        return has_empty_authors or _is_name_by_convention(word, file, ["author", "mention_cell"])

    @cached_property
    def _authors(self) -> set[str]:
        return set(find_distinct(self._staged["author"]))

    @cached_property
    def _mentioned_words(self) -> set[str]:
        words = set[str]()
        for chunk in iterate_chunks(self._staged, BATCH_ROWS):
            for name, pattern in (("text", _MENTIONED_WORD), ("mention_cell", _LISTED_WORD)):
                for text in chunk[name].filter(pc.match_substring_regex(chunk[name], pattern)).to_pylist():
                    words.update(re.findall(rf"{pattern}(?![.\-]\w)", text))
        return words


def _is_name_by_convention(word: str, file: StagedFile, column_names: list[str]) -> bool:
    """Return whether `word` is lower case, occurs only in `column_names`, and `file` has one other marker."""
    is_elsewhere = any(word in markers for name, markers in file.markers.items() if name not in column_names)
    other_markers = {marker for markers in file.markers.values() for marker in markers if not marker.islower()} - {""}
    return word.islower() and not is_elsewhere and len(other_markers) == 1


def _replace_in_column(posts: pa.Table, name: str, markers: frozenset[str]) -> pa.Table:
    return map_column(posts, name, lambda chunk: replace_with_null(chunk[name], markers))
