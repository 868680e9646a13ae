"""A git repository. Commits are the posts, and the users in their Cc and review trailers are the mentions."""

import os
import re
import subprocess
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from string import ascii_letters
from typing import NamedTuple

from mention_jax.data.platforms.builder import ExportBuilder
from mention_jax.data.platforms.git_identities import Contact, is_bot, is_mailing_list, resolve_identities
from mention_jax.data.sources import Source, wrap_file_errors
from mention_jax.errors import MentionError

_MENTION_TRAILERS = frozenset({"cc", "reviewed-by", "acked-by", "tested-by"})
# Matches on any line: git's own parser misses trailers that follow prose, and those would leak the labels.
_TRAILER = re.compile(
    r"""
    \n [ \t\[]*+
    ( (?i: [a-z\-]{1,40}[ \-]by | (?:[a-z]++-)?cc | series-to ) (?=[ \t]*+:)
    | [\w\-]{1,40}+ (?=:[^\n<]*+<[^\n@<>]*+@) )  # any other key whose value is a contact
    [ \t]*+ : (.*+ (?:\n[ \t]++[^\n:@]*+@.*+)*+)  # indented addresses continue it
    """,
    re.VERBOSE,
)
# Set inside git hooks, where they would override the directory passed with -C.
_REPOSITORY_VARIABLES = frozenset(
    {"GIT_DIR", "GIT_WORK_TREE", "GIT_COMMON_DIR", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY"}
)
_CONTACT = re.compile(r"(?:^|(?<=>))([^<>]*+)<([^<>]*+)")
_COMMENT = re.compile(r"\([^()]*+\)|\[(?!bot\])[^\[\]]*+\]|#.*")
# Group 1 is a comment between a name and its address, which .mailmap may list as part of the name.
_NAME_COMMENT_OR_COMMENT = re.compile(
    rf"""((?<=[\w."'])[ ]?(?:\([^()<>]*+\)|\[[^\[\]<>]*+\])(?=[^<>,#]{{0,100}}+<))|{_COMMENT.pattern}"""
)
_SWAP_ASCII_CASE = str.maketrans(ascii_letters, ascii_letters.swapcase())


class Commit(NamedTuple):
    id: str
    author: Contact
    authored_at: float
    committed_at: float
    text: str
    mentioned: list[Contact]
    reviewers: list[Contact]  # those of `mentioned` who were not only copied


def is_repository(path: Path) -> bool:
    return (path / ".git").exists() or ((path / "HEAD").is_file() and (path / "objects").is_dir())


def read_export(sources: Sequence[Source], builder: ExportBuilder) -> None:
    commits: list[Commit] = []
    for source in sources:
        with wrap_file_errors(source.path):
            commits += _read_commits(Path(source.path), builder)
    contact_counts = Counter(contact for commit in commits for contact in (commit.author, *commit.mentioned))
    users = resolve_identities(contact_counts)
    contributors = {contact for commit in commits for contact in (commit.author, *commit.reviewers)}
    contributor_ids = {users[contact][0] for contact in contributors if contact in users}
    recipients = {
        contact: user for contact, user in users.items() if not is_mailing_list(contact, user[0] in contributor_ids)
    }
    ids = {contact: users[contact][0] if contact in users else contact.address for contact in contact_counts}
    builder.users.bot_ids |= set(ids.values()) - {id for contact, id in ids.items() if not is_bot(contact)}
    for commit in commits:
        # An author without a name gets the local part of the address as a handle.
        author, name = users.get(commit.author) or (commit.author.address, commit.author.address.partition("@")[0])
        builder.users.upsert_user(author, name, seen_at=commit.authored_at)
        mentioned = [recipients[contact] for contact in commit.mentioned if contact in recipients]
        builder.skip_mentions("mailing list or nameless address", len(commit.mentioned) - len(mentioned))
        for id, name in mentioned:
            builder.users.upsert_user(id, name)
        # A rebased or applied patch keeps its author date, which precedes the reviews in its trailers.
        builder.add_post(commit.id, author, commit.committed_at, commit.text, mentions=[id for id, _ in mentioned])


def _read_commits(repository: Path, builder: ExportBuilder) -> list[Commit]:
    format_option = "--format=%x00%H%x00%P%x00%an%x00%ae%x00%at %ct%x00%B%x00"
    fields = run_git(repository, "rev-list", "--reverse", "--encoding=UTF-8", format_option, "HEAD", "--").split("\0")
    records, contacts = [], set[Contact]()
    for id, parents, name, address, times, message in zip(*(fields[index::7] for index in range(1, 7)), strict=True):
        pieces = _TRAILER.split(message)
        mentioned: list[Contact] = []
        reviewers: list[Contact] = []
        for index in range(1, len(pieces), 3):
            if (key := pieces[index].lower().replace(" ", "-")) in _MENTION_TRAILERS:
                mentioned += (trailer_contacts := _parse_contacts(pieces[index + 1]))
                if key != "cc":
                    reviewers += trailer_contacts
        if " " in parents and not mentioned:
            builder.skip_record("merge")
        else:
            author = _create_contact(name, address)
            contacts.update(mentioned, (author,))
            records.append((id, author, times.partition(" "), "".join(pieces[::3]).strip(), mentioned, reviewers))
    get_canonical = _apply_mailmap(repository, contacts).__getitem__
    return [
        Commit(
            id,
            get_canonical(author),
            float(times[0]) if times[0].isdecimal() else -1,
            float(times[2]) if times[2].isdecimal() else -1,
            text,
            mentioned and list(map(get_canonical, mentioned)),
            reviewers and list(map(get_canonical, reviewers)),
        )
        for id, author, times, text, mentioned, reviewers in records
    ]


@lru_cache(1 << 14)
def _parse_contacts(value: str) -> list[Contact]:
    """Parse a free-text trailer value: names with addresses, addresses only or a name only, and any comment."""
    value = _NAME_COMMENT_OR_COMMENT.sub(r"\1", value)
    if "<" in value:
        return [_create_contact(name.lstrip(",; \t\n"), address) for name, address in _CONTACT.findall(value)]
    contacts = []
    for part in filter(str.strip, value.split(",")):
        name, _, last = part.strip().rpartition(" ")
        contacts.append(_create_contact(name, last) if "@" in last else _create_contact(part, ""))
    return contacts


@lru_cache(1 << 14)
def _create_contact(name: str, address: str) -> Contact:
    return Contact(" ".join(re.sub("[<>]", "", name).split()), "".join(address.split()).strip("<>").lower())


def _unquote_name(name: str) -> str:
    return name.replace("\\", "").strip("\"',; ")


def _strip_comments(name: str) -> str:
    return _unquote_name(" ".join(_COMMENT.sub("", name).rpartition(": ")[2].split()))


def _apply_mailmap(repository: Path, contacts: set[Contact]) -> dict[Contact, Contact]:
    """Map `contacts` through .mailmap, which git applies to authors but not to trailers.

    A name is looked up as written, then without quotes and comments. Only a name from .mailmap keeps its comments.
    """
    spellings = {
        contact: dict.fromkeys((contact.name, _unquote_name(contact.name), _strip_comments(contact.name), ""))
        for contact in contacts
    }
    # git matches names case-insensitively, so swapping the case reveals an entry that maps a name to itself.
    queries = [(contact, name.translate(_SWAP_ASCII_CASE)) for contact, names in spellings.items() for name in names]
    lines = "".join(f"{name} <{contact.address}>\n" for contact, name in queries)
    output = run_git(repository, *_select_mailmap(repository), "check-mailmap", "--stdin", stdin=lines)
    canonical = dict[Contact, Contact]()
    for (contact, query_name), line in zip(queries, output.split("\n")[:-1], strict=True):
        if contact not in canonical:
            name, address, _ = _create_contact(*line.partition("<")[::2])
            if name != query_name.strip():
                canonical[contact] = Contact(name, address, is_canonical=True)
            elif address != contact.address or not query_name:
                canonical[contact] = Contact(_strip_comments(contact.name), address)
    return canonical


def _select_mailmap(repository: Path) -> list[str]:
    """Return the options that make git read the committed .mailmap, if the working tree has none."""
    if (repository / ".mailmap").is_file() or run_git(repository, "config", "--default=", "mailmap.blob").strip():
        return []
    try:
        if not run_git(repository, "ls-tree", "HEAD", "--", ".mailmap"):
            return []
        run_git(repository, "cat-file", "-e", "HEAD:.mailmap")
    except MentionError:
        raise MentionError(
            "the partial clone lacks the objects needed to read .mailmap; "
            "fetch them by running this in the repository: git show HEAD:.mailmap"
        ) from None
    return ["-c", "mailmap.blob=HEAD:.mailmap"]


def run_git(repository: Path, *arguments: str, stdin: str = "") -> str:
    """Run a plumbing command with fsmonitor and fetching disabled, since a repository's config can run programs."""
    environment = {name: value for name, value in os.environ.items() if name not in _REPOSITORY_VARIABLES}
    environment |= {"GIT_ALLOW_PROTOCOL": "none", "GIT_CEILING_DIRECTORIES": str(repository.parent)}
    command = ["git", "--no-pager", "-c", "core.fsmonitor=false", "-C", str(repository), *arguments]
    try:
        result = subprocess.run(command, input=stdin.encode(), capture_output=True, env=environment, check=False)
    except FileNotFoundError:
        raise MentionError("reading a repository needs the git program, which is not installed") from None
    if result.returncode:
        cause = result.stderr.decode(errors="replace").strip().partition("\n")[0]
        raise MentionError("the repository has no commits" if "bad revision" in cause else f"git failed: {cause}")
    return result.stdout.decode(errors="replace")
