"""Text to tokens, a column at a time, in any language, with no dictionary to download.

Stored weights depend on these tokens. tests/text/reference_tokenizer.py has the same rules as regular expressions.
"""

import unicodedata
from collections.abc import Sequence

import numpy as np
import regex

from mention_jax.runtime.arrays import Offsets
from mention_jax.runtime.jit import compiled, inlined
from mention_jax.text.columns import Bytes, Spans, StringColumn, StringLists, copy_bytes, transform_spans
from mention_jax.text.mention_columns import strip_handle_column
from mention_jax.text.mentions import UNSPACED_SCRIPTS

MAX_TOKENS = 256
MAX_WORD_LENGTH = 40
WORD_PATTERN = rf"[\w--[{UNSPACED_SCRIPTS}\u200d\ufe0f]]"
_MAX_CHARACTERS = 8_000
_SEPARATOR, _WORD, _UNSPACED, _SYMBOL = range(1, 5)
_CLASS_PATTERN = regex.compile(rf"(?V1)({WORD_PATTERN})|([{UNSPACED_SCRIPTS}])|([\p{{So}}?])")
_LINK_TOKEN = np.frombuffer(b" http ", np.uint8)
_LOWER_CASE = np.frombuffer(bytes(range(0x80)).lower(), np.uint8)
# By code point. An entry is filled when `_normalize_text` first outputs it, since filling all would slow startup.
_CLASSES = np.zeros(0x110000, np.uint8)
_classified_characters = set[str]()


def preprocess_texts(texts: StringColumn, mentions: StringLists) -> StringColumn:
    """Truncate each text and remove its handles, which would leak the labels."""
    if len(texts.data) > _MAX_CHARACTERS:
        rows = np.flatnonzero(np.diff(texts.offsets) > _MAX_CHARACTERS)
        if len(rows):
            texts = texts.replace_rows(rows, (texts.get_string(row)[:_MAX_CHARACTERS] for row in rows.tolist()))
    return strip_handle_column(texts, mentions)


def tokenize_column(texts: StringColumn) -> StringLists:
    """Return lower-case words, emoji and question marks, and character bigrams for unspaced scripts.

    `texts` come from `preprocess_texts`. A link becomes the token "http".
    """
    return _scan_tokens(transform_spans(_normalize_text, *_replace_links(texts)), _CLASSES)


def tokenize(text: str, mentions: Sequence[str] = ()) -> list[str]:
    """Preprocess and tokenize one text."""
    texts = preprocess_texts(StringColumn.from_strings([text]), StringLists.from_lists([mentions]))
    return tokenize_column(texts).strings.get_strings()


def _normalize_text(text: str) -> str:
    normalized = unicodedata.normalize("NFKC", text).casefold()
    if not _classified_characters.issuperset(normalized):
        _classify_characters(normalized)
    return normalized


def _classify_characters(text: str) -> None:
    for character in set(text) - _classified_characters:
        match = _CLASS_PATTERN.match(character)
        _CLASSES[ord(character)] = _SEPARATOR + ((match and match.lastindex) or 0)
        _classified_characters.add(character)


_classify_characters("".join(map(chr, range(0x80))))


@inlined
def _find_link(text: Bytes, colon: int) -> tuple[int, int]:
    """Return the start and end of a match of `https?://[!-~]+` around `colon`, or an empty range."""
    start = colon - 4 - (colon > 0 and text[colon - 1] == ord("s"))
    if start < 0 or colon + 3 >= len(text) or text[colon + 1] != ord("/") or text[colon + 2] != ord("/"):
        return colon, colon
    for offset in range(4):
        if text[start + offset] != _LINK_TOKEN[offset + 1]:
            return colon, colon
    end = colon + 3
    while end < len(text) and ord("!") <= text[np.uint64(end)] <= ord("~"):
        end += 1
    return (start, end) if end > colon + 3 else (colon, colon)


@compiled
def _replace_links(texts: StringColumn) -> tuple[StringColumn, Spans]:
    """Replace links, and return the spans to normalize: each run of non-ASCII bytes, with the preceding character.

    No ASCII character composes with an earlier one, so normalizing these spans equals normalizing the whole text.
    """
    offsets, data = np.zeros(len(texts.offsets), np.int64), np.empty(len(texts.data), np.uint8)
    spans, span_count, position = np.empty((len(data) // 2 + 1, 2), np.int64), 0, 0
    for row in range(len(offsets) - 1):
        text, index = texts.data[texts.offsets[row] : texts.offsets[row + 1]], 0
        while index < len(text):
            byte, end = text[np.uint64(index)], index + 1
            data[np.uint64(position)] = byte
            position += 1
            if byte >= 0x80:
                while end < len(text) and text[end] >= 0x80:
                    end += 1
                spans[span_count, 0] = max(position - 2, offsets[row])
                spans[span_count, 1] = position = copy_bytes(text, index + 1, end, data, position)
                span_count += 1
            elif byte == ord(":"):
                link_start, link_end = _find_link(text, index)
                if link_start < link_end:
                    position = copy_bytes(_LINK_TOKEN, 0, len(_LINK_TOKEN), data, position - (end - link_start))
                    end = link_end
            index = end
        offsets[row + 1] = position
    return StringColumn(offsets, data[:position]), spans[:span_count]


@inlined
def _read_character(text: Bytes, start: int, classes: Bytes) -> tuple[int, int]:
    """Return the class of the UTF-8 character at `start`, and its end."""
    if start == len(text):
        return _SEPARATOR, start
    code = np.int64(text[start])
    length = 1 if code < 0x80 else 2 if code < 0xE0 else 3 if code < 0xF0 else 4
    code &= 0x7F >> length * (length > 1)
    for offset in range(1, length):
        code = code << 6 | text[start + offset] & 0x3F
    return np.int64(classes[code]), start + length  # type: ignore[return-value]


@compiled
def _scan_tokens(texts: StringColumn, classes: Bytes) -> StringLists:
    """Split `texts` into tokens. The current token's end is always written; incrementing `token_count` commits it.

    ASCII letters and separators therefore take no branch that depends on word boundaries, which a CPU cannot predict.
    """
    row_offsets: Offsets = np.zeros(len(texts.offsets), np.int64)
    offsets, data = np.empty(len(texts.data) + 2, np.int64), np.empty(2 * len(texts.data) + 1, np.uint8)
    offsets[0] = token_count = position = 0
    for row in range(len(row_offsets) - 1):
        text, start = texts.data[texts.offsets[row] : texts.offsets[row + 1]], 0
        word_length, paired_start = 0, -1  # current word's characters; start of the last bigram's second character
        while start < len(text):
            byte = text[np.uint64(start)]
            character_class, end = np.int64(classes[byte]), start + 1
            if byte >= 0x80:
                character_class, end = _read_character(text, start, classes)  # type: ignore[assignment]
            is_word = character_class == _WORD
            offsets[np.uint64(token_count + 1)] = position
            token_count += (word_length > 0) & (not is_word)
            word_length = (word_length + 1) * is_word
            if (byte < 0x80) & (character_class <= _WORD):
                data[np.uint64(position)] = _LOWER_CASE[byte]
                position += is_word
            elif character_class != _SEPARATOR:
                token_end = end
                if character_class == _UNSPACED:
                    next_class, next_end = _read_character(text, end, classes)
                    if next_class == _UNSPACED:
                        token_end, paired_start = next_end, end
                    elif paired_start == start:
                        token_end = start
                position = copy_bytes(text, start, token_end, data, position)
                offsets[token_count + 1] = position
                token_count += not is_word and token_end > start
            if word_length == MAX_WORD_LENGTH:
                token_count, word_length = token_count + 1, 0
                offsets[token_count] = position
            start = end
        offsets[token_count + 1] = position
        row_offsets[row + 1] = token_count = min(token_count + (word_length > 0), row_offsets[row] + MAX_TOKENS)
        position = offsets[token_count]
    return StringLists(row_offsets, StringColumn(offsets[: token_count + 1], data[:position]))
