"""The JSON and CSV files of the crawlers weibo-crawler and weiboSpider, one for each crawled user."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from mention_jax.data.json_records import read_records
from mention_jax.data.platforms.builder import ExportBuilder, Record, has_keys
from mention_jax.data.platforms.spans import strip_html
from mention_jax.data.platforms.weibo_text import (
    DEFAULT_REPOST_TEXTS,
    UTC_OFFSET_SECONDS,
    extract_author_text,
    parse_weibo_text,
)
from mention_jax.data.sources import Source, wrap_file_errors
from mention_jax.data.tables.columns import ColumnSelection
from mention_jax.data.tables.files import read_table
from mention_jax.data.tables.posts import read_names
from mention_jax.data.tables.profiles import read_counts
from mention_jax.data.tables.times import parse_times
from mention_jax.text.mentions import normalize_handle

_USERS_FILE = "users.csv"
_COUNT_COLUMNS = {"followers": "粉丝数", "friends": "关注数", "posts": "微博数"}


class User(Record):
    id: str | int
    screen_name: str = ""
    nickname: str = ""
    followers_count: int | None = None
    follow_count: int | None = None
    statuses_count: int | None = None
    followers: int | None = None
    following: int | None = None
    weibo_num: int | None = None


class Entry(Record):
    id: str | int
    user_id: str | int | None = None
    screen_name: str = ""
    text: str = ""
    content: str = ""
    full_created_at: str = ""
    created_at: str = ""
    publish_time: str = ""
    at_users: str = ""


class CrawlFile(Record):
    user: User
    weibo: list[Entry]


class PostColumns(NamedTuple):
    ids: Sequence[str]
    authors: Sequence[str]
    times: Sequence[int | None]
    texts: Sequence[str]
    linked_names: Sequence[str]


def matches_format(source: Source, head: bytes) -> bool:
    header = head.partition(b"\n")[0].decode(errors="replace")
    if source.name == _USERS_FILE:
        return "用户id" in header and "昵称" in header
    if source.suffix == ".csv":
        return "正文" in header and ("bid" in header or "微博id" in header)
    return source.suffix == ".json" and has_keys(head, "user", "weibo", "screen_name|nickname")


def read_export(sources: Sequence[Source], builder: ExportBuilder) -> None:
    crawls, known_handles = list[PostColumns](), set[str]()
    csv_counts = Counter(source.path.parent for source in sources if source.suffix == ".csv")
    for source in sources:
        with wrap_file_errors(source.path):
            if source.name == _USERS_FILE:
                known_handles.update(_read_users(source, builder))
            elif source.suffix == ".csv":
                # The crawlers name the file after the user's id, and its directory after the nickname.
                nickname = source.path.parent.name if csv_counts[source.path.parent] == 1 else ""
                nickname = nickname if source.stem.isdigit() and nickname != source.stem else ""
                builder.users.upsert_user(source.stem, nickname)
                known_handles.add(nickname)
                crawls.append(_read_csv(source))
            else:
                crawls += _read_json(source, builder, known_handles)
    known_handles.update(name for crawl in crawls for names in set(crawl.linked_names) for name in names.split(","))
    known_handles = set(map(normalize_handle, known_handles))
    for id, author, time, text, linked_names in chain.from_iterable(zip(*crawl, strict=True) for crawl in crawls):
        author_text = extract_author_text(builder, strip_html(text) if "</" in text or "<br" in text else text)
        if author_text in DEFAULT_REPOST_TEXTS and text:
            builder.skip_record("repost")
        else:
            timestamp = None if time is None else time / 1e6 - UTC_OFFSET_SECONDS
            builder.add_post(id, author, timestamp, parse_weibo_text(author_text, known_handles, linked_names))


def _read_json(source: Source, builder: ExportBuilder, known_handles: set[str]) -> Iterator[PostColumns]:
    for crawl in chain.from_iterable(read_records(source, CrawlFile)):
        user, entries = crawl.user, crawl.weibo
        counts = (user.followers_count, user.follow_count, user.statuses_count)
        counts = (user.followers, user.following, user.weibo_num) if user.nickname else counts
        nicknames = {str(entry.user_id): entry.screen_name for entry in entries if entry.user_id}
        for id, nickname in nicknames.items():
            builder.users.upsert_user(id, nickname, seen_at=1)
        nickname = user.screen_name or user.nickname
        builder.users.upsert_user(
            str(user.id), nickname, seen_at=2, counts=dict(zip(_COUNT_COLUMNS, counts, strict=True))
        )
        known_handles.update((nickname, *nicknames.values()))
        times = [entry.full_created_at or entry.created_at or entry.publish_time for entry in entries]
        yield PostColumns(
            [str(entry.id) for entry in entries],
            [str(entry.user_id or user.id) for entry in entries],
            _parse_microseconds(pa.chunked_array([times], pa.string())),
            [entry.text or entry.content for entry in entries],
            [entry.at_users for entry in entries],
        )


def _read_csv(source: Source) -> PostColumns:
    is_spider = "微博id".encode() in source.read_bytes(1 << 10).partition(b"\n")[0]
    id, text, time = ("微博id", "微博正文", "发布时间") if is_spider else ("id", "正文", "日期")
    table = read_table(source, ColumnSelection([id, text, time], ["完整日期", "@用户"]))
    times = pc.coalesce(read_names(table, "完整日期"), read_names(table, time))
    ids, linked_names = (read_names(table, name).fill_null("").to_pylist() for name in (id, "@用户"))
    return PostColumns(ids, [source.stem] * len(ids), _parse_microseconds(times), table[text].to_pylist(), linked_names)


def _read_users(source: Source, builder: ExportBuilder) -> list[str]:
    table = read_table(source, ColumnSelection(["用户id", "昵称"], _COUNT_COLUMNS.values()))
    ids, nicknames = (read_names(table, name).fill_null("").to_pylist() for name in ("用户id", "昵称"))
    counts = zip(*(read_counts(table, column) for column in _COUNT_COLUMNS.values()), strict=True)
    for id, nickname, user_counts in zip(ids, nicknames, counts, strict=True):
        builder.users.upsert_user(id, nickname, seen_at=2, counts=dict(zip(_COUNT_COLUMNS, user_counts, strict=True)))
    return nicknames


def _parse_microseconds(times: pa.ChunkedArray) -> list[int | None]:
    return parse_times(times).cast(pa.int64()).to_pylist()
