"""The entry point of the package: read a corpus from paths."""

import reprlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import reduce
from glob import glob
from os import PathLike, fsencode, fspath
from pathlib import Path
from typing import Any

import msgspec
import pyarrow as pa

from mention_jax.data import synthetic
from mention_jax.data.assembly import ReadStatistics, assemble_corpus
from mention_jax.data.corpus import Corpus
from mention_jax.data.directory import Directory
from mention_jax.data.directory_metadata import read_directory
from mention_jax.data.format_names import PLATFORM_FORMATS, TABLE_FORMATS
from mention_jax.data.formats import READERS, SourceSelection, select_sources
from mention_jax.data.large_tables import find_distinct
from mention_jax.data.platforms.builder import ExportBuilder
from mention_jax.data.platforms.channels import separate_private_channels
from mention_jax.data.reference.selection import build_reference_corpus
from mention_jax.data.sources import list_sources, wrap_file_errors
from mention_jax.data.spec import Spec, get_bundled_spec_path, read_spec
from mention_jax.data.tables.columns import MissingColumnsError
from mention_jax.data.tables.data_frames import is_data_frame, read_data_frame
from mention_jax.data.tables.files import count_rows
from mention_jax.data.tables.posts import finalize_posts, read_staged_batches, resolve_staged_files
from mention_jax.data.tables.profiles import merge_profiles, read_profiles
from mention_jax.data.tables.staging import STAGING_SCHEMA, StagedFile, redact_batches
from mention_jax.errors import FileError, MentionError
from mention_jax.runtime.garbage_collection import pause_garbage_collector
from mention_jax.runtime.mapped_tables import spool_tables
from mention_jax.runtime.progress import track_rows
from mention_jax.text.mentions import normalize_handle
from mention_jax.types import Name
from mention_jax.validation import validate_arguments

PathName = str | PathLike[str]
_MAPPING_HINT = "For a table, map its names with --columns=author=NAME,...; for an export, set --format"
_MAX_PATH_LENGTH = 4_096


class _ReadOptions(msgspec.Struct):
    format: str | None
    private: bool
    shared: bool
    public_channels: tuple[Name, ...]
    quiet: bool


def read_corpus(
    path: PathName | Iterable[PathName] | Any = None,
    *,
    users: PathName | None = None,
    format: str | None = None,
    columns: Mapping[str, str] | None = None,
    private: bool = False,
    shared: bool = False,
    public_channels: Iterable[str] = (),
    quiet: bool = False,
) -> Corpus:
    """Read tables of posts and platform exports from files, directories, archives and git repositories.

    `path` may also be a table in memory: Arrow, pandas, Polars or a dict of columns.

    A TOML spec, or the name of a bundled one, configures the reader or describes a synthetic community. Without `path`,
    return the bundled synthetic community. `users` is the path of a table of profiles. `format` overrides format
    detection, `columns` maps corpus column names to the table's, and `private` includes an export's private
    conversations. `shared` marks every post that is read as public, and `public_channels` names the public channels of
    a Discord log. `quiet` hides the progress bar.
    """
    arguments = validate_arguments(
        _ReadOptions, format=format, private=private, shared=shared, public_channels=public_channels, quiet=quiet
    )
    options = msgspec.structs.asdict(arguments) | {"columns": _validate_columns(columns)}
    quiet = bool(options.pop("quiet"))
    users_path = None if users is None else _convert_path(users, "users")
    options = {name: value for name, value in options.items() if value}
    if is_data_frame(path):
        corpus = read_data_frame(path, Spec().apply_options(options))
    else:
        corpus = _read_paths(
            [get_bundled_spec_path("community")] if path is None else _expand_paths(path), options, quiet
        )
    return corpus if users_path is None else _add_profiles(corpus, users_path)


def _validate_columns(columns: object) -> Mapping[str, str] | None:
    if columns is None or (
        isinstance(columns, Mapping) and all(isinstance(name, str) for pair in columns.items() for name in pair)
    ):
        return columns
    raise MentionError(f"columns must be a dict of column names; got {reprlib.repr(columns)}")


def _convert_path(argument: object, name: str) -> Path:
    """Return `argument`, with ~ expanded, as a path. `name` is the parameter's name in an error message."""
    with suppress(TypeError, RuntimeError, UnicodeError):  # RuntimeError: ~name of an unknown user
        text = fspath(argument)  # type: ignore[call-overload]
        if 0 < len(text) <= _MAX_PATH_LENGTH and b"\0" not in fsencode(text):
            return Path(text).expanduser()
    raise MentionError(f"{name} must be a valid path; got {reprlib.repr(argument)}")


def _add_profiles(corpus: Corpus, path: Path) -> Corpus:
    handles = (handle for name in ("author", "mentions") for handle in find_distinct(corpus.posts[name]))
    with ExitStack() as archives, wrap_file_errors(path):
        sources = list_sources(path, archives)
        if len(sources) != 1:
            raise MentionError(f"the users table must be one file, not {len(sources)}")
        profiles = read_profiles(sources[0], set(map(normalize_handle, handles)))
    recorded = {normalize_handle(handle): (handle, profile) for handle, profile in corpus.profiles.items()}
    for handle, profile in profiles.items():
        _, old = recorded.pop(normalize_handle(handle), (handle, profile))
        profiles[handle] = merge_profiles(old, profile)
    directory = msgspec.structs.replace(corpus.directory, profiles=dict(recorded.values()) | profiles)
    return replace(corpus, directory=directory)


def _expand_paths(argument: Any) -> list[Path]:
    names = list(argument) if isinstance(argument, Iterable) and not isinstance(argument, str | bytes) else [argument]
    if not names or not all(isinstance(name, str | PathLike) and str(name) for name in names):
        raise MentionError(f"expected a path or a list of paths, not {reprlib.repr(argument)}")
    paths = []
    for path in [_convert_path(name, "path") for name in names]:
        with wrap_file_errors(path):
            if path.exists():
                paths.append(path)
            elif path.name == str(path) and get_bundled_spec_path(path.name).is_file():
                paths.append(get_bundled_spec_path(path.name))
            else:  # a shell does not expand the glob in --data=logs/*.json
                paths += sorted(map(Path, glob(str(path), recursive=True))) or [path]  # noqa: PTH207
    return list(dict.fromkeys(paths))


def _read_paths(paths: list[Path], options: dict[str, object], quiet: bool) -> Corpus:
    spec, spec_files = Spec(), [path for path in paths if path.suffix.lower() == ".toml"]
    name = ", ".join(path.resolve().name if path.is_dir() else path.name for path in paths[:3])
    name += f" and {len(paths) - 3:,} more" * (len(paths) > 3)
    if len(spec_files) > 1:
        raise MentionError(f"only one spec can be read at a time, not {' and '.join(map(str, spec_files[:2]))}")
    for file in spec_files:
        paths.remove(file)
        with wrap_file_errors(file):
            if (corpus_spec := read_spec(file)) is None:
                if paths or options:
                    raise MentionError(f"a synthetic community takes no {'other data' if paths else min(options)}")
                return synthetic.generate_corpus(synthetic.read_spec(file), file.stem, quiet)
            spec, name, paths = corpus_spec, file.stem, paths or [corpus_spec.resolve_data_path(file)]
    spec = spec.apply_options(options)
    with pause_garbage_collector(), ExitStack() as archives, wrap_file_errors(paths[0] if len(paths) == 1 else name):
        if spec.reference:
            return build_reference_corpus(paths, name, spec)
        return _read_selection(select_sources(paths, spec, archives), name, spec, quiet)


def _read_selection(selection: SourceSelection, name: str, spec: Spec, quiet: bool) -> Corpus:
    statistics, builders = ReadStatistics(), dict[str, ExportBuilder]()
    table_posts = _read_tables(selection, spec, statistics, quiet)
    for format in (format for format in selection.groups if format in PLATFORM_FORMATS):
        platform = "weibo" if format == "aminer" else format.partition("-")[0]  # user ids are per platform
        READERS[format].read_export(
            selection.groups[format], builders.setdefault(platform, ExportBuilder(platform, spec, statistics))
        )
    if spec.public_channels and "discord" not in builders:
        raise MentionError("public_channels is for Discord logs, and none was read")
    used_handles = dict[str, str]()
    tables, directory = separate_private_channels(
        {name: each.build_table(used_handles) for name, each in builders.items()}
    )
    tables.append(finalize_posts(table_posts, statistics, used_handles))
    formats = {format: len(sources) for format, sources in selection.groups.items() if sources}
    unread = [str(source.path) for source in selection.unread]
    corpus = assemble_corpus(tables, name, statistics, spec, directory)
    directory = reduce(Directory.merge, map(read_directory, selection.groups.get("parquet", ())), corpus.directory)
    return replace(
        corpus, directory=directory.make_public() if spec.shared else directory, formats=formats, unread_files=unread
    )


def _read_tables(selection: SourceSelection, spec: Spec, statistics: ReadStatistics, quiet: bool) -> pa.Table:
    row_count, files = None, list[StagedFile]()
    if list(selection.groups) == ["parquet"] and len(sources := selection.groups["parquet"]) == 1:
        with wrap_file_errors(sources[0].path):
            row_count = count_rows(sources[0])
    batches = redact_batches(_stage_tables(selection, spec, files))
    staged = spool_tables(track_rows(batches, "Reading posts", row_count, quiet))
    return resolve_staged_files(staged, files, statistics)


def _stage_tables(selection: SourceSelection, spec: Spec, files: list[StagedFile]) -> Iterator[pa.Table]:
    """Yield the batches of all tables, and append each table to `files`.

    One found in a directory that lacks two or more required columns is listed as unread.
    """
    first_error = None
    for format in (format for format in selection.groups if format in TABLE_FORMATS):
        sources, selection.groups[format] = selection.groups[format], []
        for source in sources:
            with wrap_file_errors(source.path):
                try:
                    file = StagedFile(source.path)
                    yield from read_staged_batches(source, spec, format, file)
                    files.append(file)
                    selection.groups[format].append(source)
                except MissingColumnsError as error:
                    if source.is_explicit or len(error.missing) < 2:
                        raise MentionError(f"{error}. {_MAPPING_HINT}") from None
                    first_error = first_error or FileError(f"{source.path}: {error}. {_MAPPING_HINT}")
                    selection.unread.append(source)
    if first_error and not any(selection.groups.values()):
        raise first_error
    if not files:
        yield STAGING_SCHEMA.empty_table()
