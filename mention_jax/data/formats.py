"""Format detection: assign each input file to a reader."""

import re
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, suppress
from importlib import import_module
from io import BytesIO
from pathlib import Path, PurePath
from types import ModuleType
from typing import NamedTuple

from mention_jax.data.format_names import PLATFORM_FORMATS, TABLE_FORMATS
from mention_jax.data.json_records import decode_records
from mention_jax.data.platforms.git import is_repository
from mention_jax.data.sources import DATA_SUFFIXES, Source, list_sources, wrap_file_errors
from mention_jax.data.spec import REQUIRED_COLUMNS, Spec
from mention_jax.data.tables.columns import normalize_column_name
from mention_jax.data.tables.files import FORMAT_BY_SUFFIX
from mention_jax.data.unsupported_formats import describe_unsupported_format
from mention_jax.errors import FileError, MentionError

_HEAD_BYTES, _LONG_HEAD_BYTES = 1 << 16, 1 << 20
_JSON_START = re.compile(rb"(?:\xef\xbb\xbf)?\s*+[\[{]")
READERS: dict[str, ModuleType] = {
    name: import_module(f"mention_jax.data.platforms.{name.replace('-', '_')}") for name in PLATFORM_FORMATS
}
# A repository is a directory, which `is_repository` detects. A twitter-table is indistinguishable from other tables.
_DETECTABLE_FORMATS = tuple(name for name in PLATFORM_FORMATS if name not in ("git", "twitter-table"))


class SourceSelection(NamedTuple):
    groups: dict[str, list[Source]]  # by format
    unread: list[Source]


def select_sources(paths: Iterable[Path], spec: Spec, open_archives: ExitStack) -> SourceSelection:
    selection, selected_paths, unselected = SourceSelection({}, []), set[PurePath](), dict[PurePath, Source]()
    for path in paths:
        if spec.format == "git" or (spec.format is None and not spec.columns and is_repository(path)):
            if not is_repository(path):
                raise FileError(f"{path}: not the root directory of a git repository")
            selection.groups.setdefault("git", []).append(Source(path.resolve(), path.name, BytesIO, lambda _: None))
            continue
        sources = list_sources(path, open_archives, include_hidden=True)
        with wrap_file_errors(path):
            formats = _detect_formats(
                [source for source in sources if source.is_explicit or spec.matches_source(source)], spec
            )
        for source in sources:
            if source.path not in formats:
                unselected[source.path] = source
            elif source.path not in selected_paths:  # two input paths may contain the same file
                selection.groups.setdefault(formats[source.path], []).append(source)
        selected_paths.update(formats)
    selection.unread.extend(source for path, source in unselected.items() if path not in selected_paths)
    return selection


def _detect_formats(sources: Sequence[Source], spec: Spec) -> dict[PurePath, str]:
    """Return the format of each file to read. `sources` all come from one input path."""
    hidden_sources = [source for source in sources if source.is_hidden]
    sources = [source for source in sources if not source.is_hidden]
    if spec.format in (*TABLE_FORMATS, "twitter-table") or (spec.format is None and (spec.columns or spec.header)):
        formats = {source.path: _detect_table_format(source, spec) for source in sources}
    else:
        formats, likely_formats = {}, list[str]()
        for source in sources:
            formats[source.path] = format = _detect_format(source, likely_formats)
            likely_formats = [format] if format in PLATFORM_FORMATS else likely_formats
        platform_formats = set(formats.values()).intersection(PLATFORM_FORMATS)
        if spec.format and platform_formats and spec.format not in platform_formats:
            raise MentionError(
                f"the detected format is {' and '.join(sorted(map(str, platform_formats)))}, not {spec.format}"
            )
        if spec.format and not platform_formats:  # an explicit format overrides failed detection
            formats = {path: spec.format for path, format in formats.items() if format or sources[0].is_explicit}
        elif platform_formats:  # a table inside an export is an attachment or metadata, not posts
            accepted_formats = {spec.format} if spec.format else platform_formats
            formats = {path: format for path, format in formats.items() if format in accepted_formats}
    descriptions = {}
    if not (spec.header or any(format in PLATFORM_FORMATS for format in formats.values())):
        for source in sources:
            with wrap_file_errors(source.path):
                if description := describe_unsupported_format(source):
                    descriptions[source.path] = f"{'the file' if source.is_explicit else source.name} {description}"
                    formats[source.path] = None
    if not any(formats.values()):
        raise MentionError(next(iter(descriptions.values()), None) or _format_no_input_error(sources, hidden_sources))
    return {path: format for path, format in formats.items() if format}


def _format_no_input_error(sources: Sequence[Source], hidden_sources: Sequence[Source]) -> str:
    if sources and sources[0].is_explicit:
        return f"unknown file format: neither a known export nor a table ({', '.join(FORMAT_BY_SUFFIX)}); set --format"
    if archive_name := next(
        (source.name for source in sources if source.suffix in (".zip", ".gz", ".rar", ".7z")), None
    ):
        return f"contains no known export or table; {archive_name} must be extracted first"
    if hidden_sources:
        name = max(hidden_sources, key=lambda source: source.suffix in DATA_SUFFIXES).name
        return f"contains no known export or table; {name} is hidden, so pass its own path or rename it"
    return "contains no known export or table"


def _detect_table_format(source: Source, spec: Spec) -> str | None:
    suffix_format = FORMAT_BY_SUFFIX.get(source.suffix)
    if source.is_explicit:
        return spec.format or suffix_format
    is_compatible = (
        suffix_format is not None and source.suffix != ".txt" and spec.format in (None, suffix_format, "twitter-table")
    )
    with wrap_file_errors(source.path):
        return (
            (spec.format or suffix_format)
            if (is_compatible or spec.files != "*") and source.read_bytes(_HEAD_BYTES).strip()
            else None
        )


def _detect_format(source: Source, likely_formats: Sequence[str]) -> str | None:
    """Detect a platform format by content, or else a table format by suffix. Try `likely_formats` first."""
    if not (source.is_explicit or source.suffix in DATA_SUFFIXES):
        return None
    with wrap_file_errors(source.path):
        head = source.read_bytes(_HEAD_BYTES)
        if source.is_explicit and not head:
            raise MentionError("the file is empty")
    if not (source.is_explicit or head.strip()):
        return None
    if not _JSON_START.match(head):  # cells may hold JSON, so only the non-JSON formats are tried
        platform_format = _detect_platform_format(source, head, ("twitter-archive", "weibo", "aminer"))
    elif (
        not (platform_format := _detect_platform_format(source, head, (*likely_formats, *_DETECTABLE_FORMATS)))
        and len(head) == _HEAD_BYTES
    ):
        with wrap_file_errors(source.path):  # the identifying keys may follow a long first post
            platform_format = _detect_platform_format(source, source.read_bytes(_LONG_HEAD_BYTES), _DETECTABLE_FORMATS)
    if platform_format and not _has_table_columns(source, head):
        return platform_format
    return FORMAT_BY_SUFFIX.get(source.suffix) if source.is_explicit or source.suffix != ".txt" else None


def _detect_platform_format(source: Source, head: bytes, names: Iterable[str]) -> str | None:
    return next((name for name in names if READERS[name].matches_format(source, head)), None)


def _has_table_columns(source: Source, head: bytes) -> bool:
    """Return whether JSON Lines have the required columns. A table may also contain a platform's own fields."""
    if source.suffix in (".jsonl", ".ndjson"):
        with suppress(MentionError, UnicodeError):
            records = decode_records(head.lstrip(b"\xef\xbb\xbf \r\n").partition(b"\n")[0], dict)
            return bool(records) and set(map(normalize_column_name, records[0])).issuperset(REQUIRED_COLUMNS)
    return False
