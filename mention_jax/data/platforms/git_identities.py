"""Resolve the names and addresses in commits to users, bots and mailing lists."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Mapping
from difflib import SequenceMatcher
from typing import NamedTuple

_LIST_HOST = re.compile(r"@(?:(?:lists?|vger)\.[^.]++\.|googlegroups\.|freelists\.|(?:[^.]++\.)?groups\.io$)")
_LIST_LOCAL_PART = re.compile(r"(?:^|-)(devel|dev|list|discuss|users)@")
_LIST_NAME = re.compile(r"(?i)\b(?:dev|devel|developers|development|list|discuss|users)$")
_BOT_NAME = re.compile(
    r"""(?xi) \[bot\]
    | (?:^|[\s_\-]) (?<!\b[dl]e\ ) (?:ro|syz|build|dependa)?bot$  # "Le Bot" and "de Bot" are surnames
    | (?-i:[a-z]Bot|[\s\-]CI|-ci)$
    | ^(?:jenkins|zuul|copilot|github[\ \-]actions)$"""
)
_BOT_ADDRESS = re.compile(r"\[bot\]@|^(?:syzbot|buildbot)[+@]|^lkp@intel\.com$")
_WORD = re.compile(r"[^\W_]+")
_MIN_SIMILARITY = 0.85  # allows one or two typos in a full name
_MAX_COMPARED_LENGTH = 100


class Contact(NamedTuple):
    name: str
    address: str  # in lower case
    is_canonical: bool = False  # the name is from .mailmap


def resolve_identities(contact_counts: Mapping[Contact, int]) -> dict[Contact, tuple[str, str]]:
    """Return a user id and a name for each contact that is a person.

    A full name is one user at any address. Another spelling is merged with it only if the two share an address and are
    similar, so that a shared or mistyped address never merges two users. A name from .mailmap is never replaced.
    """
    names_by_address = defaultdict[str, Counter[str]](Counter)
    for contact, count in contact_counts.items():
        if contact.name and "@" not in contact.name:
            names_by_address[contact.address][contact.name] += count
    canonical_names = {contact.name for contact in contact_counts if contact.is_canonical}
    primary_names = {
        address: max(names, key=lambda name: (name in canonical_names, " " in name, names[name]))
        for address, names in names_by_address.items()
        if address
    }
    ids, spellings = {}, defaultdict[str, Counter[str]](Counter)
    for contact, count in contact_counts.items():
        name = "" if "@" in contact.name else contact.name
        primary_name = primary_names.get(contact.address, name)
        if name not in canonical_names and _is_similar_name(name, primary_name, contact.address.partition("@")[0]):
            name = primary_name
        if name:
            words = _split_name(name)
            is_full = len(words) > 1 or not "".join(words).isascii()
            ids[contact] = " ".join(words) if is_full else f"{name.casefold()} {contact.address}"
            spellings[ids[contact]][name] += count
    # Without an address, a value may be prose, as in "Tested-by: booting it twice".
    ids_with_address = {id for contact, id in ids.items() if contact.address}
    users = {contact: id for contact, id in ids.items() if id in ids_with_address or contact.name.istitle()}
    return {contact: (id, spellings[id].most_common(1)[0][0]) for contact, id in users.items()}


def is_bot(contact: Contact) -> bool:
    return bool(_BOT_NAME.search(contact.name) or _BOT_ADDRESS.search(contact.address))


def is_mailing_list(contact: Contact, is_contributor: bool) -> bool:
    """Return whether `contact` is a list. `is_contributor` is whether the user wrote, reviewed or tested a commit."""
    if _LIST_HOST.search(contact.address) or "mailing list" in contact.name.lower():
        return True
    if is_contributor or not (match := _LIST_LOCAL_PART.search(contact.address)):
        return False
    # People also have addresses such as ann-dev@, so the name decides.
    is_personal_name = contact.name.istitle() if match[1] == "dev" else " " in contact.name
    return bool(_LIST_NAME.search(contact.name)) or not (is_personal_name or len(contact.name.split()) > 1)


def _split_name(name: str) -> list[str]:
    letters = unicodedata.normalize("NFKD", name[:_MAX_COMPARED_LENGTH].casefold())
    return _WORD.findall("".join(letter for letter in letters if not unicodedata.combining(letter)))


def _is_similar_name(name: str, other_name: str, local_part: str) -> bool:
    if name == other_name or name.lower() == local_part:
        return True
    words, other_words = _split_name(name), _split_name(other_name)
    shared = set(words) & set(other_words)
    if (
        shared == set(words)
        or (shared and shared == set(other_words))
        or any(len(word) > 2 and word in local_part for word in shared)
    ):
        return True
    return SequenceMatcher(None, "".join(words), "".join(other_words)).ratio() >= _MIN_SIMILARITY
