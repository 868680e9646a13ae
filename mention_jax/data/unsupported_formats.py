"""Recognize common files that have no reader, and say how to convert them."""

import re

from mention_jax.data.sources import Source

_HEAD_BYTES = 1 << 14
_WORKBOOK_SUFFIXES = frozenset({".xlsx", ".xlsm", ".xlsb", ".xls", ".ods", ".fods", ".numbers"})
_WORKBOOK_CONTENT = re.compile(rb"\xd0\xcf\x11\xe0|PK\x03\x04(?s:.*)(?:xl/work|opendocument\.spreadsheet)")
_TELEGRAM_MESSAGES = re.compile(
    rb'"messages":\s*+\[\s*+\{\s*+"id":\s*+-?\d++,\s*+"type":\s*+"(?:message|service)",\s*+"date"'
    rb'|"about":\s*+"[^"]*Telegram|<title>Exported Data</title>'
)
_WHATSAPP_LINE = re.compile(
    r"[\ufeff\u200e\u200f]*+(\[)?\d{1,4}[./-] ?\d\d?[./-] ?\d{1,4}\.?[,،]?\s[^\d\s]{0,4}\s?\d\d?[:.]\d\d"
    r"[^\t\n\]-]{0,12}(?(1)\] | - )"
)
_TABLE = "a CSV file with the columns author, time and text"


def describe_unsupported_format(source: Source) -> str | None:
    """Return what `source` is and how to convert it, or None if it is not of a known unsupported format."""
    is_readable = source.is_explicit or source.suffix in (".json", ".html", ".txt")
    head = source.read_bytes(_HEAD_BYTES) if is_readable and source.suffix != ".parquet" else b""
    if _WORKBOOK_CONTENT.match(head) or (source.suffix in _WORKBOOK_SUFFIXES and not _is_text(head)):
        return "is a spreadsheet workbook, which cannot be read; save the sheet as CSV (UTF-8)"
    if head.lstrip(b"\xef\xbb\xbf \r\n").startswith((b"{", b"<")) and _TELEGRAM_MESSAGES.search(head):
        return (
            f"is a Telegram export, which cannot be read; export the chat as JSON, and convert its messages to {_TABLE}"
            " (their fields from, date_unixtime and text)"
        )
    if _WHATSAPP_LINE.match(head.decode(errors="replace")):
        return f"is a WhatsApp export, which cannot be read; convert it to {_TABLE}, one row per message"
    return None


def _is_text(head: bytes) -> bool:
    """Return whether `head` starts delimited text, which some programs save with the suffix .xls."""
    return bool(re.match(rb"[^<\0\n]*[,;\t][^\0\n]*\n", head))
