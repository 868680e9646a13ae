"""AMiner's Weibo data set, "Influence Locality". Written from descriptions; not tested on the real files."""

import re
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from io import TextIOWrapper
from itertools import dropwhile, islice
from typing import NamedTuple

from mention_jax.data.platforms.builder import ExportBuilder
from mention_jax.data.platforms.users import make_handle_key
from mention_jax.data.platforms.weibo_text import (
    DEFAULT_REPOST_TEXTS,
    UTC_OFFSET_SECONDS,
    extract_author_text,
    parse_weibo_text,
)
from mention_jax.data.sources import Source, wrap_file_errors
from mention_jax.errors import MentionError
from mention_jax.text.mentions import normalize_handle

_FILE_STEM = re.compile(
    r"(?P<roots>root_content)|(?P<coded>retweet_content)|(?P<words>wordtable)|(?P<users>user_profile\d*)|(?P<plain>repost[\d_\-]*)",
    re.IGNORECASE,
)
_WORD_IDS = re.compile(r"[\d\s]*")
_METADATA_PREFIXES = ("@", "retweet", "link")
_PROFILE_LINES = 14
_NAME_LINE, _COUNT_LINES = 8, {"mutual": 1, "followers": 4, "friends": 7, "posts": 12}


class PostBody(NamedTuple):
    text: str
    nicknames: list[str] | None  # nicknames on the @ line; None for plain text, which has its mentions inline


class LineReader:
    """A line reader with one line of lookahead. Blank lines are data, and end of file inside an entry is an error."""

    def __init__(self, source: Source) -> None:
        self._lines, self.line_number = _read_lines(source), 0
        self.next_line = next(self._lines, None)

    def read_line(self) -> str:
        if (line := self.next_line) is None:
            raise MentionError(f"the file is truncated after line {self.line_number}")
        self.next_line, self.line_number = next(self._lines, None), self.line_number + 1
        return line

    def has_entry(self) -> bool:
        while self.next_line == "":
            self.read_line()
        return self.next_line is not None

    def read_fields(self, count: int) -> list[str]:
        if len(fields := self.read_line().split()) != count:
            raise MentionError(f"line {self.line_number} has {len(fields)} fields; expected {count}")
        return fields

    def read_body(self, words: Mapping[str, str] | None) -> PostBody:
        if words is None:
            return PostBody(self.read_line(), None)
        text, nicknames = " ".join(filter(None, map(words.get, self.read_line().split()))), []
        while self.next_line is not None and self.next_line.startswith(_METADATA_PREFIXES):
            if (line := self.read_line()).startswith("@"):
                nicknames = line.replace("@", " ").split()
        return PostBody(text, nicknames)


def matches_format(source: Source, _: bytes) -> bool:
    return source.suffix == ".txt" and bool(_FILE_STEM.fullmatch(source.stem))


def read_export(sources: Sequence[Source], builder: ExportBuilder) -> None:
    files: dict[str | None, list[Source]] = {kind: [] for kind in _FILE_STEM.groupindex}
    for source in sources:
        kind = _FILE_STEM.fullmatch(source.stem)
        files[kind.lastgroup if kind else "plain"].append(source)
    known_handles, words, roots = set[str](), dict[str, str](), dict[str, PostBody]()
    for source in files["users"]:
        with wrap_file_errors(source.path):
            known_handles.update(_read_profiles(source, builder))
    for source in files["words"]:
        with wrap_file_errors(source.path):
            words.update((fields[0], fields[2]) for line in _read_lines(source) if len(fields := line.split()) == 3)
    # Plain text is read after word ids, so that it replaces them.
    for is_plain, source in sorted(((_is_plain_text(file), file) for file in files["roots"]), key=lambda pair: pair[0]):
        with wrap_file_errors(source.path):
            lines, word_table = LineReader(source), None if is_plain else _require_word_table(words)
            while lines.has_entry():
                id = lines.read_fields(1)[0]
                roots[id] = lines.read_body(word_table)
    for is_plain, source in [(kind == "plain", file) for kind in ("coded", "plain") for file in files[kind]]:
        with wrap_file_errors(source.path):
            _read_reposts(
                LineReader(source), None if is_plain else _require_word_table(words), roots, known_handles, builder
            )


def _read_lines(source: Source) -> Iterator[str]:
    with TextIOWrapper(source.open(), "gb18030", "replace", newline="\n") as file:
        yield from map(str.strip, file)


def _is_plain_text(source: Source) -> bool:
    """Detect plain text by content: the two root files' names differ only in case, which a file system may lose."""
    with wrap_file_errors(source.path):
        return not all(
            _WORD_IDS.fullmatch(line) or line.startswith(_METADATA_PREFIXES)
            for line in islice(_read_lines(source), 100)
        )


def _require_word_table(words: dict[str, str]) -> dict[str, str]:
    if not words:
        raise MentionError("the file contains word ids, but WordTable.txt, which defines them, is missing")
    return words


def _read_profiles(source: Source, builder: ExportBuilder) -> Iterator[str]:
    lines = dropwhile(lambda line: not line.isdigit(), _read_lines(source))
    for id in filter(None, lines):
        values = [id, *islice(lines, _PROFILE_LINES - 1)]
        if len(values) < _PROFILE_LINES - 1 or not id.isdigit():  # the last description may be missing
            raise MentionError(f"the profile {id[:20]!r} does not have its {_PROFILE_LINES} lines")
        counts = {kind: int(values[line]) for kind, line in _COUNT_LINES.items() if values[line].isdecimal()}
        builder.users.upsert_user(id, values[_NAME_LINE], counts=counts)
        yield normalize_handle(values[_NAME_LINE])


def _read_reposts(
    lines: LineReader,
    words: Mapping[str, str] | None,
    roots: Mapping[str, PostBody],
    known_handles: set[str],
    builder: ExportBuilder,
) -> None:
    def add_entry(id: str, author: str, time: str, body: PostBody, parent: str | None) -> None:
        text = extract_author_text(builder, body.text)
        if parent and not body.nicknames and text.replace(" ", "") in DEFAULT_REPOST_TEXTS:
            return builder.skip_record("repost")
        timestamp = datetime.fromisoformat(f"{time}Z").timestamp() - UTC_OFFSET_SECONDS
        if body.nicknames is None:
            return builder.add_post(id, author, timestamp, parse_weibo_text(text, known_handles), None, parent)
        return builder.add_post(
            id, author, timestamp, text, None, parent, mentions=list(map(make_handle_key, body.nicknames))
        )

    try:
        while lines.has_entry():
            root, author, time = lines.read_fields(4)[:3]
            if root in roots:
                add_entry(root, author, time, roots[root], None)
            else:
                builder.skip_record("original without its text")
            for _ in range(int(lines.read_fields(1)[0])):
                author, time, id = lines.read_fields(3)
                add_entry(id, author, time, lines.read_body(words), root)
    except MentionError:
        raise
    except ValueError as error:
        raise MentionError(f"near line {lines.line_number}: {str(error)[:80]}") from None
