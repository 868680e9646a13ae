"""One reader for each reference corpus.

These rules define the corpora, so they must not follow later improvements to the readers in `platforms`.
"""

import csv
import io
import re
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from mention_jax.data.platforms.git import run_git
from mention_jax.data.sources import Source, list_sources, wrap_file_errors
from mention_jax.data.spec import Spec

_TWITTER_MENTION = re.compile(r"(?<![A-Za-z0-9_@])@([A-Za-z0-9_]+)")
_GITTER_MENTION = re.compile(r"(?<![A-Za-z0-9_])@([A-Za-z0-9_-]+)")
_CODE = re.compile(r"```(?s:.*?)```|`[^`\n]*`")
_TRAILER = re.compile(r"(?im)^[ \t]*(?:[a-z-]+-by|cc|to)[ \t]*:.*\n?")
_CC_TRAILER = re.compile(r"(?im)^[ \t]*cc[ \t]*:(.*)")
_ADDRESS = re.compile(r"[\w.+-]+@[\w.-]+")
_FIRST_COMMIT_TIME = datetime(2011, 1, 1, tzinfo=UTC)
_WEIBO_ID_EPOCH, _WEIBO_ID_SHIFT = 515_483_463, 22  # a newer id holds the post's second above its low bits
_MAX_WEIBO_ID_ERROR_SECONDS = 2 * 86_400


class Record(NamedTuple):
    id: str
    author: str
    time: datetime
    text: str
    mentions: list[str]
    channel: str | None = None


def _read_tweets(path: Path, spec: Spec) -> Iterator[Record]:
    for source, row in _read_rows(path, spec, "|"):
        if (text := row["text"]) and row["id"].isdecimal() and not text.startswith("RT @"):
            time = datetime.strptime(row["created_at"], "%a %b %d %H:%M:%S %z %Y")
            yield Record(row["id"], source.stem, time, text, _TWITTER_MENTION.findall(text))


def _read_gitter_messages(path: Path, spec: Spec) -> Iterator[Record]:
    for _, row in _read_rows(path, spec, "\t"):
        if (text := row["text"]) and (author := row["from_username"]) and author not in spec.bots:
            time, mentions = datetime.fromisoformat(row["sent_at"]), _GITTER_MENTION.findall(_CODE.sub(" ", text))
            yield Record(row["message_id"], author, time, text, mentions, row["room_uri"])


def _read_weibo_posts(path: Path, spec: Spec) -> Iterator[Record]:
    """The files have dates only, so the time comes from the id where that agrees with the date, and is else noon."""
    for source, row in _read_rows(path, spec, ","):
        noon = datetime.fromisoformat(f"{row['日期']}T12:00+08:00").timestamp()
        id_time = (int(row["id"]) >> _WEIBO_ID_SHIFT) + _WEIBO_ID_EPOCH
        time = datetime.fromtimestamp(id_time if abs(id_time - noon) <= _MAX_WEIBO_ID_ERROR_SECONDS else noon, UTC)
        mentions = list(filter(None, (row["@用户"] or "").split(",")))
        yield Record(row["id"].strip(), source.path.parent.name, time, row["正文"], mentions)


def _read_commits(path: Path, spec: Spec) -> Iterator[Record]:
    """A user's handle is the name in the newest commit from their address. Times are author times."""
    format_option = "--format=%x00%H%x00%an%x00%ae%x00%at%x00%B%x00"
    arguments = "rev-list", "--no-merges", "--encoding=UTF-8", format_option, "--end-of-options", spec.commit, "--"
    fields = run_git(path.resolve(), *arguments).split("\0")
    commits = list(zip(*(fields[index::6] for index in range(1, 6)), strict=True))
    handles = {address.lower(): _create_handle(name) for _, name, address, _, _ in reversed(commits)}
    for id, _, address, seconds, message in commits:
        mentions = [
            handles.get(recipient.lower()) or _create_handle(line.partition("<")[0])
            for line in _CC_TRAILER.findall(message)
            for recipient in _ADDRESS.findall(line)
        ]
        if (time := datetime.fromtimestamp(int(seconds), UTC)) >= _FIRST_COMMIT_TIME:
            yield Record(id, handles[address.lower()], time, _TRAILER.sub("", message).strip(), mentions)


def _create_handle(name: str) -> str:
    letters = (character for character in unicodedata.normalize("NFKD", name) if not unicodedata.combining(character))
    return re.sub(r"\W+", "_", "".join(letters).lower()).strip("_")


def _read_rows(path: Path, spec: Spec, delimiter: str) -> Iterator[tuple[Source, dict[str, str]]]:
    with ExitStack() as archives:
        for source in sorted(filter(spec.matches_source, list_sources(path, archives)), key=lambda each: each.path):
            with wrap_file_errors(source.path):
                lines = io.StringIO(source.read_bytes().decode("utf-8-sig"), newline="")
            yield from ((source, row) for row in csv.DictReader(lines, spec.header or None, delimiter=delimiter))


READERS: dict[str, Callable[[Path, Spec], Iterator[Record]]] = {
    "git_uboot": _read_commits,
    "gitter_freecodecamp": _read_gitter_messages,
    "twitter_congress": _read_tweets,
    "weibo": _read_weibo_posts,
}
