"""Removes a forgotten user's @handle from a text, in any spelling."""

import unicodedata
from collections.abc import Mapping

from mention_jax.text.mentions import find_mentions, normalize_handle, strip_handle


def remove_handles(text: str, handles: Mapping[str, str]) -> str:
    """Return `text` without some @handles. `handles` maps each normalized handle to the handle."""
    spellings = [each for each in find_mentions(text, handles) if normalize_handle(each) in handles]
    for spelling in dict.fromkeys(spellings + find_handle_substrings(text, handles)):
        text = strip_handle(text, spelling)
    return text


def find_handle_substrings(text: str, handles: Mapping[str, str]) -> list[str]:
    """Return the handles that occur in `text`, even inside a word. This is much faster than finding mentions."""
    folded = unicodedata.normalize("NFKC", text).casefold()
    return [handle for key, handle in handles.items() if key in folded]
