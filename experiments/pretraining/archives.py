"""Readers of public archives in git repositories. Each yields posts whose mentions are @handles in the text."""

import html
import json
import re
import subprocess
from collections import Counter
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from mention_jax.data.platforms.git import run_git

HANDLE = re.compile(r"(?<![\w@/])@([\w\-]+)")
_QUOTED_HTML = re.compile(r"<(aside|blockquote|pre|math)\b.*?</\1>", re.DOTALL)
_QUOTED_MARKDOWN = re.compile(r"```.*?```|<!--.*?-->|^>[^\n]*", re.DOTALL | re.MULTILINE)
_ZULIP_MENTION = re.compile(r'<span class="user-mention" [^>]*>@([^<]*)</span>')
_RENDERED_POST = re.compile(r"^## Post #\d+ by @(\S+) \((.{16}) UTC\)$", re.MULTILINE)
_IRC_LINE = re.compile(r"^\[(\d\d):(\d\d)\] <([^>]+)> (?:(\S+)[:,] )?(.*)$", re.MULTILINE)
# The timelines' CSV files do not escape quotation marks.
_TWEET_START = re.compile(r"^(\d+),(\w{3} \w{3} \d\d [\d:]{8} \+0000 \d{4}),", re.MULTILINE)
_TIMELINE_COUNT, _TIMELINES_PER_ROUND = 300, 20
_MAX_FILE_SIZE = 4 << 20


class ArchivedPost(NamedTuple):
    id: str
    author: str
    time: datetime
    text: str
    channel: str | None = None
    reply_to: str | None = None


def list_files(repository: Path, pattern: str) -> dict[str, str]:
    """Return the blob id of each matching path at HEAD, if the file is under _MAX_FILE_SIZE."""
    listing = run_git(repository, "ls-tree", "-rzl", "HEAD")
    entries = re.findall(r"\d+ blob (\w+) +(\d+)\t([^\0]*)\0", listing)
    return {path: id for id, size, path in entries if fnmatchcase(path, pattern) and int(size) < _MAX_FILE_SIZE}


def read_files(repository: Path, blob_ids: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """Yield each path with its blob's text, without a checkout."""
    command = ["git", "-C", str(repository), "cat-file", "--batch"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdin and process.stdout
        for path, id in blob_ids.items():
            process.stdin.write(f"{id}\n".encode())
            process.stdin.flush()
            size = int(process.stdout.readline().split()[2])
            yield path, process.stdout.read(size + 1).decode(errors="replace")


def read_discourse_topics(repository: Path) -> Iterator[ArchivedPost]:
    for _, content in read_files(repository, list_files(repository, "posts/json/*.json")):
        yield from map(_convert_discourse_post, json.loads(content).get("post_stream", {}).get("posts", ()))


def read_discourse_posts(repository: Path) -> Iterator[ArchivedPost]:
    for _, content in read_files(repository, list_files(repository, "archive/posts/*.json")):
        yield _convert_discourse_post(json.loads(content))


def read_rendered_topics(repository: Path) -> Iterator[ArchivedPost]:
    for path, content in read_files(repository, list_files(repository, "archive/rendered-topics/*.md")):
        fields, topic = _RENDERED_POST.split(content), path.rpartition("-")[2]
        for index, (author, time, body) in enumerate(zip(fields[1::3], fields[2::3], fields[3::3], strict=True)):
            posted_at = datetime.fromisoformat(time).replace(tzinfo=UTC)
            yield ArchivedPost(f"{topic}/{index}", author, posted_at, _convert_html(body).rstrip("- "), topic)


def read_zulip_topics(repository: Path) -> Iterator[ArchivedPost]:
    """A stream is a channel, and a message replies to the previous one of its topic."""
    for path, content in read_files(repository, list_files(repository, "zulip_json/1*/*.json")):
        previous_id = None
        for message in json.loads(content):
            body = _ZULIP_MENTION.sub(lambda match: f"@{_to_handle(html.unescape(match[1]))}", message["content"])
            author, time = _to_handle(message["sender_full_name"]), datetime.fromtimestamp(message["timestamp"], UTC)
            yield ArchivedPost(str(message["id"]), author, time, _convert_html(body), path.split("/")[1], previous_id)
            previous_id = str(message["id"])


def read_github_threads(repository: Path) -> Iterator[ArchivedPost]:
    """Read the issues and pull requests numbered 10,000 to 19,999. Each is a channel."""
    for path, content in read_files(repository, list_files(repository, "*s/1????.json")):
        thread = json.loads(content)
        comments = [event for event in thread["events"] if event.get("event") == "commented"]
        for post in (thread[thread["type"]], *comments, *thread.get("comments", ())):
            if post.get("user") and post.get("body"):
                yield ArchivedPost(
                    str(post["id"]),
                    post["user"]["login"],
                    datetime.fromisoformat(post["created_at"]),
                    _QUOTED_MARKDOWN.sub(" ", f"{post.get('title', '')}\n{post['body']}"),
                    path,
                    str(post.get("in_reply_to_id") or "") or None,
                )


def read_irc_logs(repository: Path) -> Iterator[ArchivedPost]:
    """A line that starts with `nick:` or `nick,` mentions that user, if they write in the same log."""
    for path, content in read_files(repository, list_files(repository, "data/*/20*.raw.txt")):
        lines = _IRC_LINE.findall(content)
        nicks, minutes = {line[2].lower() for line in lines}, 0
        start = datetime.fromisoformat(Path(path).name[:10]).replace(tzinfo=UTC)
        for index, (hour, minute, nick, addressee, text) in enumerate(lines):
            minutes += (60 * int(hour) + int(minute) - minutes) % 720  # some logs have a 12-hour clock
            opening = f"@{_to_handle(addressee)}" if addressee.lower() in nicks else addressee
            time = start + timedelta(minutes=minutes, milliseconds=index)
            yield ArchivedPost(f"{path}/{index}", _to_handle(nick), time, f"{opening} {text}".strip(), "ubuntu")


def read_timelines(seed_handle: str, repository: Path) -> Iterator[ArchivedPost]:
    """Grow a community from one account, by adding in rounds the accounts that its members mention most."""
    blob_ids = list_files(repository, "tweets/*.csv")
    paths = {Path(path).stem.lower(): path for path in blob_ids}
    members, added, votes = set[str](), [seed_handle], Counter[str]()
    while added and len(members) < _TIMELINE_COUNT:
        members.update(added)
        for path, content in read_files(repository, {paths[handle]: blob_ids[paths[handle]] for handle in added}):
            fields, mentioned = _TWEET_START.split(content), Counter[str]()
            for id, created_at, cell in zip(fields[1::3], fields[2::3], fields[3::3], strict=True):
                if not (text := html.unescape(cell).strip().strip('"')).startswith("RT @"):
                    yield ArchivedPost(id, Path(path).stem, parsedate_to_datetime(created_at), text)
                    mentioned.update(HANDLE.findall(text.lower()))
            total = mentioned.total()
            votes.update({handle: (count / total) ** 0.5 for handle, count in mentioned.items() if handle in paths})
        added = [handle for handle, _ in votes.most_common() if handle not in members][:_TIMELINES_PER_ROUND]


def _convert_discourse_post(post: dict) -> ArchivedPost:
    topic, parent = post["topic_id"], post["reply_to_post_number"]
    return ArchivedPost(
        f"{topic}/{post['post_number']}",
        post["username"] or "deleted",
        datetime.fromisoformat(post["created_at"]),
        _convert_html(post["cooked"]),
        str(topic),
        parent and f"{topic}/{parent}",
    )


def _convert_html(body: str) -> str:
    """Return the text without quotations, code blocks and formulas."""
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", _QUOTED_HTML.sub(" ", body))).split())


def _to_handle(name: str) -> str:
    return re.sub(r"\W+", "_", name)
