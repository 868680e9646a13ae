"""Decode JSON records in any framing: JSON Lines, an array, pages of arrays, or concatenated values."""

import json
import re
from codecs import BOM_UTF8
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache
from typing import Any, TypeVar

import msgspec

from mention_jax.data.sources import Source
from mention_jax.errors import MentionError

T = TypeVar("T")
ErrorHandler = Callable[[str, str], None]  # receives the skip reason and the error message of one record
_BLOCK_BYTES = 1 << 18  # small enough for a block's objects to stay in the CPU cache
_WHITESPACE = re.compile(r"\s*")
_ARRAY_START = re.compile(rb"\s*+\[")
_INDENTED_START = re.compile(rb"\s*+[\[{]\r?\n")  # pretty-printed, as by jq, regardless of the file suffix
_TWO_OBJECT_LINES = re.compile(rb"\s*+\{.*+(?:(?<=\})|(?<=\}\r))\n\s*+\{")
# `gh api --paginate` appends the body of a failed response to the pages before it, and leaves their array open.
_API_ERROR = re.compile(
    r'\{\s*+"message":\s*+"((?:[^"\\]|\\.)*+)"(?=.*"(?:documentation_url|status)"|\s*+\})', re.DOTALL
)
_MAX_API_ERROR_LENGTH = 2_000
_LENIENT_DECODER = json.JSONDecoder(parse_constant=lambda _: None)


def raise_error(_: str, message: str) -> None:
    raise MentionError(message)


def read_records(source: Source, record_type: type[T], on_error: ErrorHandler = raise_error) -> Iterator[list[T]]:
    """Yield batches of records. An invalid line or record goes to `on_error`; an invalid document raises."""
    with source.open() as file:
        block = file.read(_BLOCK_BYTES).removeprefix(BOM_UTF8)
        is_json_lines = source.suffix in (".jsonl", ".ndjson") and not _INDENTED_START.match(block)
        if is_json_lines or not _ARRAY_START.match(block):
            block += file.readline() + file.readline()
        if not (is_json_lines or _TWO_OBJECT_LINES.match(block)):
            yield decode_records(block + file.read(), record_type, on_error)
            return
        first_line = 1
        while block:
            try:
                yield _decode_strictly(block, record_type)
            except (ValueError, RecursionError):
                lines = enumerate(block.split(b"\n"), first_line)
                yield [
                    record
                    for line_number, line in lines
                    for record in _decode_line(line, line_number, record_type, on_error)
                ]
            first_line += block.count(b"\n")
            block = file.read(_BLOCK_BYTES) + file.readline()


def decode_records(document: bytes, record_type: type[T], on_error: ErrorHandler = raise_error) -> list[T]:
    try:
        return _decode_strictly(document, record_type)
    except (ValueError, RecursionError):
        text = document.decode()
    try:
        return _convert_records(_parse_leniently(text), record_type, on_error, "a record")
    except json.JSONDecodeError as error:
        if cause := _describe_api_error(error):
            raise MentionError(cause) from None
        is_truncated = error.pos >= len(text.rstrip()) or error.msg.startswith("Unterminated")
        cause = "the file is truncated" if is_truncated else error.msg
        raise MentionError(f"line {error.lineno} is not JSON ({cause})") from None
    except RecursionError:
        raise MentionError("the JSON is nested too deeply") from None


@cache
def _get_decoder(record_type: Any) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(record_type | list[record_type | list[record_type]], strict=False)


def _decode_strictly(data: bytes, record_type: Any) -> list[Any]:
    return _flatten_lists(_get_decoder(record_type).decode_lines(data))


def _flatten_lists(values: list[Any]) -> list[Any]:
    while list in set(map(type, values)):
        values = [item for value in values for item in (value if type(value) is list else (value,))]
    return values


def _decode_line(line: bytes, line_number: int, record_type: type[T], on_error: ErrorHandler) -> list[T]:
    try:
        return _decode_strictly(line, record_type)
    except (ValueError, RecursionError):
        pass
    try:
        return _convert_records(_parse_leniently(line.decode()), record_type, on_error, f"line {line_number}")
    except UnicodeError:
        cause = "not valid UTF-8; save the file as UTF-8"
    except json.JSONDecodeError as error:
        cause = f"not JSON ({_describe_api_error(error) or error.msg})"
    except RecursionError:
        cause = "not JSON within the recursion limit (nested too deeply)"
    on_error("line that is cut off or damaged", f"line {line_number} is {cause}")
    return []


def _describe_api_error(error: json.JSONDecodeError) -> str | None:
    """Return a message if parsing failed at, or just after, an API's error response that ends the document."""
    tail_start = max(0, len(error.doc) - _MAX_API_ERROR_LENGTH)
    for match in _API_ERROR.finditer(error.doc, tail_start):
        with suppress(ValueError):
            end = _LENIENT_DECODER.raw_decode(error.doc, match.start())[1]
            if error.pos >= match.start() and not error.doc[end:].strip("] \r\n"):
                return f"the download stopped early with the API error {match[1][:200]!r}; download the file again"
    return None


def _parse_leniently(text: str) -> list[Any]:
    """Parse with `json`, which is slower but accepts NaN and lone surrogates, and reports error positions."""
    values, end = [], 0
    while (start := _WHITESPACE.match(text, end).end()) < len(text):  # type: ignore[union-attr]  # it always matches
        try:
            value, end = _LENIENT_DECODER.raw_decode(text, start)
        except json.JSONDecodeError:
            raise
        except ValueError:
            raise json.JSONDecodeError("a number has thousands of digits", text, start) from None
        values.append(value)
    return _flatten_lists(values)


def _convert_records(values: Iterable[Any], record_type: type[T], on_error: ErrorHandler, location: str) -> list[T]:
    records = []
    for value in values:
        try:
            records += _decode_strictly(json.dumps(value, ensure_ascii=False).encode(errors="replace"), record_type)
        except msgspec.DecodeError as error:
            on_error("record of another shape", f"{location} is not a JSON object with the expected schema ({error})")
    return records
