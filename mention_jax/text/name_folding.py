"""Folds names and typed prefixes to one form, without case and diacritics, and with Hangul as keystrokes.

In a folded name, a segment follows each space and each ASCII punctuation mark, and a space precedes each character of
a script without spaces. `store.name_search` matches a folded prefix at the start of any segment.
"""

import unicodedata
from collections.abc import Callable, Sequence
from typing import Any

import regex
from anyascii import anyascii

from mention_jax.text.mentions import UNSPACED_SCRIPTS

_SEGMENT_CHARACTER = regex.compile(rf"[{UNSPACED_SCRIPTS}\p{{Hangul}}--\p{{M}}]", regex.V1)
_ROMANIZED_CHARACTER = regex.compile(r"[\p{Latin}\p{P}\p{Lm}--ー々]", regex.V1)
_HAN_CHARACTER = regex.compile(r"\p{Han}")
_JAMO_NAME = regex.compile(r"HANGUL (?:CHOSEONG|JUNGSEONG|JONGSEONG) (.*)")
# Unicode does not decompose the vowels that a Korean keyboard composes from two keys.
_VOWEL_KEYS = {"WA": "O-A", "WAE": "O-AE", "OE": "O-I", "WEO": "U-EO", "WE": "U-E", "WI": "U-I", "YI": "EU-I"}
# A Japanese input method shows the consonants of an unfinished syllable in Latin letters.
_PENDING_ROMAJI = regex.compile(r"(?<=[\p{Hiragana}ー])[b-df-hj-np-tv-z]{1,3}\Z")


class _TranslationTable(dict[int, str]):
    """A table for `str.translate` that computes each character's entry at first use."""

    def __init__(self, translate_character: Callable[[str], str]) -> None:
        self._translate_character = translate_character

    def __missing__(self, code_point: int) -> str:
        return self.setdefault(code_point, self._translate_character(chr(code_point)))


def fold_names(names: Sequence[str]) -> str:
    """Fold one user's names, and end each with a space and a line feed. A Chinese name is followed by its pinyin."""
    if (joined := "".join(names)).isascii() and joined.isprintable():
        return " \n".join(names).lower() + " \n"
    all_names = (*names, *map(_romanize_han, filter(_HAN_CHARACTER.search, names)))
    return "".join(f"{unicodedata.normalize('NFC', name).translate(_NAME_TABLE)} \n" for name in all_names)


def fold_prefix(prefix: str) -> str:
    """A trailing space stays, since it says that a word is complete."""
    folded = unicodedata.normalize("NFC", prefix.lstrip().lstrip("@＠")).translate(_PREFIX_TABLE)
    return folded if folded.isascii() else _PENDING_ROMAJI.sub("", folded)


def _romanize_han(name: str) -> str:
    """Return what an input method shows while a Chinese name is typed."""
    return _HAN_CHARACTER.sub(lambda match: f"{anyascii(match[0])}'", name)


def _fold_character(character: str) -> str:
    decomposed = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", character).casefold())
    return "".join(map(_fold_base_character, decomposed))


def _fold_base_character(character: str) -> str:
    name, category = unicodedata.name(character, ""), unicodedata.category(character)
    if character.isspace():
        return " "
    if category in ("Mn", "Me", "Cf", "Cc"):
        return ""
    if _ROMANIZED_CHARACTER.match(character):  # such as ø, ł and curly quotes, which do not decompose
        return anyascii(character).lower()
    if jamo := _JAMO_NAME.fullmatch(name):  # a consonant is the same key at either end of a syllable
        keys = _VOWEL_KEYS.get(jamo[1], jamo[1]).split("-")
        return "".join(_look_up_character(f"HANGUL LETTER {key}", character) for key in keys)
    if name.startswith("KATAKANA LETTER"):  # an input method shows hiragana first
        return _look_up_character(name.replace("KATAKANA", "HIRAGANA"), character)
    return character


def _look_up_character(name: str, default: str) -> str:
    try:
        return unicodedata.lookup(name)
    except KeyError:
        return default


def _fold_name_character(character: str) -> str:
    folded = _fold_character(character)
    if _SEGMENT_CHARACTER.match(character):
        return f" {folded}"
    return f"{folded} " if not folded.isascii() and unicodedata.category(folded[-1])[0] in "PS" else folded


_NAME_TABLE: Any = _TranslationTable(_fold_name_character)
_PREFIX_TABLE: Any = _TranslationTable(_fold_character)
