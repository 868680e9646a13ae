"""Orthographic features of a text: capitalized words and compounds."""

from functools import lru_cache

import regex

from mention_jax.text.columns import StringLists
from mention_jax.text.mentions import UNSPACED_SCRIPTS
from mention_jax.text.tokens import MAX_TOKENS, MAX_WORD_LENGTH, WORD_PATTERN, tokenize_column

_LINK = regex.compile(r"https?://[!-~]+")
_WORD_RUN = regex.compile(rf"(?V1){WORD_PATTERN}{{1,{MAX_WORD_LENGTH}}}|[{UNSPACED_SCRIPTS}]+")
_CAPITALIZED = regex.compile(r"\p{Lu}(?<=(?:[\w,]\s+|#).)\w{1,39}")
_COMPOUND_PART = regex.compile(r"\p{Lu}+(?!\p{Ll})|\p{Lu}?\p{Ll}+|\d+")


def find_capitalized_tokens(texts: list[str]) -> StringLists:
    """Return the tokens that are capitalized inside a sentence or after a #. Most are named entities."""
    words = StringLists.from_lists(list(map(_CAPITALIZED.findall, texts)))
    tokens = tokenize_column(words.strings)
    return StringLists(tokens.offsets[words.offsets], tokens.strings)


def split_compounds(text: str) -> list[str]:
    """Return the parts of words such as #WaterAct, which other posts may write separately."""
    chunks = (chunk for chunk in _LINK.sub(" ", text).split() if not (chunk.isalpha() and chunk[1:].islower()))
    return [part for chunk in chunks for part in _split_chunk(chunk)][:MAX_TOKENS]


@lru_cache(1 << 12)
def _split_chunk(chunk: str) -> tuple[str, ...]:
    parts_by_word = map(_COMPOUND_PART.findall, _WORD_RUN.findall(chunk))
    return tuple(part.casefold() for parts in parts_by_word if len(parts) > 1 for part in parts)
