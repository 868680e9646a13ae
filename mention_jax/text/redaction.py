"""Redact e-mail addresses and access tokens. The patterns use RE2, so they run in linear time."""

from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import re2

_LOCAL_PART_CHARACTERS = r"\p{Latin}0-9._%+\-"
_EMAIL_ADDRESS = rf"[{_LOCAL_PART_CHARACTERS}]*[\p{{Latin}}0-9]_?(?:[@＠]|%40)(?:[\p{{Latin}}0-9\-]+\.)+[A-Za-z]{{2,}}"
_ACCESS_TOKENS = "|".join(
    (
        r"\b(?:xox[a-z]|xapp)[.\-][\w.\-]{8,}",  # Slack
        r"\b(?:gh[pousr]_|github_pat_|glpat-|pypi-Ag|sk-(?:proj|ant)-|[rs]k_(?:live|test)_|AIza)[\w\-]{20,}",
        r"\b(?:hf_|npm_|sk-)[A-Za-z0-9]{30,}",
        r"\b(?:AKIA|ASIA)[A-Z0-9]{16}\b",  # AWS
        r"\beyJ[\w\-]{8,}\.[\w\-]{8,}\.[\w\-]*",  # JSON Web Tokens
        r"\b[MNO][\w\-]{23,27}\.[\w\-]{6}\.[\w\-]{27,}",  # Discord
        r"-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----(?s:.*?)(?:-----END [A-Z ]*-----|$)",
    )
)
_SECRET_PREFIXES = "|".join(
    (
        r"(?i:[?&;][\w\-]*(?:token|key|secret|sig|signature|password|pwd|auth|credential)=)",
        r"(?i:(?:token|secret|password|api_?key)=)",
        r"hooks\.slack\.com/[a-z]+/|discord(?:app)?\.com/api/webhooks/",
    )
)
_REPLACEMENTS = (
    (_ACCESS_TOKENS, "[token]"),
    (rf"({_SECRET_PREFIXES})[^\s&#<>|)\"'\[]{{6,}}", r"\1[token]"),
    (r"(\bBearer )[\w.~+/=\-]{20,}", r"\1[token]"),
    (r"(://)[^\s/@:]*:[^\s/@]+@", r"\1[token]@"),
)
_ANY_SECRET = "|".join((_EMAIL_ADDRESS, *(pattern for pattern, _ in _REPLACEMENTS)))
_compile_pattern = cache(re2.compile)


def redact_text(text: str, *, fediverse: bool = True) -> str:
    """Return `text` redacted. With `fediverse`, an address that follows an @ is a handle and is kept."""
    if _compile_pattern(_ANY_SECRET).search(text):
        address = (
            (rf"(^|[^@＠{_LOCAL_PART_CHARACTERS}]){_EMAIL_ADDRESS}", r"\1[email]")
            if fediverse
            else (_EMAIL_ADDRESS, "[email]")
        )
        for pattern, replacement in (*_REPLACEMENTS, address):
            text = _compile_pattern(pattern).sub(replacement, text)
    return text


def redact_column(texts: pa.Array | pa.ChunkedArray, *, fediverse: bool = False) -> tuple[pa.Array, int]:
    """Return the redacted texts and the number that changed."""
    texts = texts.combine_chunks() if isinstance(texts, pa.ChunkedArray) else texts
    has_match = pc.match_substring_regex(texts, _ANY_SECRET).fill_null(False)
    originals = texts.filter(has_match)
    if not len(originals):
        return texts, 0
    redacted = pa.array([redact_text(text, fediverse=fediverse) for text in originals.to_pylist()], texts.type)
    return pc.replace_with_mask(texts, has_match, redacted), pc.sum(pc.not_equal(originals, redacted)).as_py()


def find_redactable_lines(lines: bytes, offsets: np.ndarray) -> list[int]:
    """Return the rows that `redact_text` may change. Each row of `lines` ends in a line feed, at the next offset."""
    rows, start = list[int](), 0
    while match := _compile_pattern(_ANY_SECRET.encode()).search(lines, start):
        first_row, end_row = offsets.searchsorted([match.start() + 1, match.end()]).tolist()
        rows += range(first_row - 1, end_row)
        start = int(offsets[end_row])
    return rows


def redact_strings(strings: list[str]) -> list[str]:
    return redact_column(pa.array(strings, pa.large_string()))[0].to_pylist()
