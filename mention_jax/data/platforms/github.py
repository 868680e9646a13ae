"""Issues, pull requests, comments and reviews, as `gh api --paginate` writes them."""

import re
from collections.abc import Sequence
from functools import lru_cache, partial

import msgspec

from mention_jax.data.platforms.builder import AwareDatetime, ExportBuilder, Record, has_keys
from mention_jax.data.platforms.github_markdown import filter_mentions, find_candidates
from mention_jax.data.platforms.spans import Span, split_at_spans
from mention_jax.data.platforms.users import make_handle_key
from mention_jax.data.sources import Source

_THREAD_URL = re.compile(r"/repos/([^/]++/[^/]++)/(?:issues|pulls)/(\d++)")
_REPOSITORY_URL = re.compile(r"/repos/([^/]++/[^/]++)")


class User(Record):
    id: int
    login: str
    type: str = "User"


class Links(Record):
    href: str = ""
    pull_request: "Links | None" = None


class Repository(Record):
    full_name: str | None = None
    private: bool | None = None
    visibility: str | None = None


class Branch(Record):
    repo: Repository | None = None


class Item(Record):
    id: int
    url: str = ""
    user: User | None = None
    title: str | None = None
    body: str | None = None
    created_at: AwareDatetime | None = None
    submitted_at: AwareDatetime | None = None
    issue_url: str = ""
    pull_request_url: str = ""
    in_reply_to_id: int | None = None
    links: Links | None = msgspec.field(default=None, name="_links")
    repository_url: str = ""
    repository: Repository | None = None  # in a user's or an organization's list of issues
    base: Branch | None = None  # of a pull request


def matches_format(_: Source, head: bytes) -> bool:
    return has_keys(head, "user", "login|body", "issue_url|pull_request_url|repository_url|_links")


def read_export(sources: Sequence[Source], builder: ExportBuilder) -> None:
    items: list[Item] = []
    builder.read_sources(sources, Item, items.append)
    # Comments do not record visibility, so one record's repository applies to the records of every file.
    private_repositories = {
        name
        for item in items
        if (item.repository or item.base) and _has_private_repository(item)
        for name in _get_repository_names(item)
    }
    builder.add_records(items, partial(_add_item, builder, private_repositories))


def _get_repositories(item: Item) -> list[Repository]:
    return [repository for repository in (item.repository, item.base and item.base.repo) if repository]


def _has_private_repository(item: Item) -> bool:
    return any(each.private or each.visibility not in (None, "public") for each in _get_repositories(item))


def _get_repository_names(item: Item) -> set[str]:
    urls = (item.url, item.issue_url, item.pull_request_url, item.repository_url, _get_legacy_url(item))
    names = [match[1] for match in map(_REPOSITORY_URL.search, urls) if match]
    return {name.lower() for name in (*names, *(each.full_name for each in _get_repositories(item))) if name}


def _get_legacy_url(item: Item) -> str:
    return item.links.pull_request.href if item.links and item.links.pull_request else ""


def _add_item(builder: ExportBuilder, private_repositories: set[str], item: Item) -> None:
    private = bool(item.repository or item.base) and _has_private_repository(item)
    if private_repositories and not private:
        private = not private_repositories.isdisjoint(_get_repository_names(item))
    if private and not builder.spec.private:
        return builder.skip_record("private")
    user, created_at = item.user, item.created_at or item.submitted_at
    if user is None or user.login == "ghost":
        return builder.skip_record("deleted account")
    author, time = str(user.id), created_at.timestamp() if created_at else None
    builder.users.upsert_user(author, user.login.removesuffix("[bot]"), "", time or 0.0)
    if user.type == "Bot" or user.login.endswith("[bot]"):
        builder.users.bot_ids.add(author)
        return builder.skip_record("bot")
    channel = _parse_thread_id(item.issue_url or item.pull_request_url or _get_legacy_url(item) or item.url)
    text = item.body or ""
    spans = _find_spans(builder, text, len(item.title) + 2 if item.title is not None else 0) if "@" in text else []
    if item.title is not None:  # a pull request has one id as an issue and another as itself, but one number
        id, text = channel or f"issue/{item.id}", f"{item.title}\n\n{text}".rstrip()
        spans = _find_spans(builder, item.title, 0) + spans
    else:
        id = f"{'comment' if item.issue_url else 'review-comment' if item.created_at else 'review'}/{item.id}"
    parent = f"review-comment/{item.in_reply_to_id}" if item.in_reply_to_id else None
    return builder.add_post(id, author, time, split_at_spans(text, spans) if spans else text, channel, parent, private)


@lru_cache(1 << 12)
def _parse_thread_id(url: str) -> str | None:
    return f"{match[1]}#{match[2]}" if (match := _THREAD_URL.search(url)) else None


def _find_spans(builder: ExportBuilder, text: str, offset: int) -> list[Span]:
    """Return the mentions of `text`, a title or a body that starts at `offset` in the post."""
    if not (candidates := find_candidates(text)):
        return []
    mentions = filter_mentions(text, candidates)
    if len(mentions) < len(candidates):
        builder.skip_mentions("in code or a quote", len(candidates) - len(mentions))
    return [(offset + match.start(), offset + match.end(), make_handle_key(match[1])) for match in mentions]
