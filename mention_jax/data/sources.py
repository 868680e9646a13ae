"""List and open the files in a directory or an archive, without extracting to disk."""

import gzip
import io
import os
import tarfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from operator import attrgetter
from pathlib import Path, PurePath
from typing import IO
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile, ZipInfo

import pyarrow as pa

from mention_jax.errors import FileError, MentionError

DATA_SUFFIXES = frozenset({".csv", ".tsv", ".txt", ".json", ".jsonl", ".ndjson", ".js", ".parquet"})
ALWAYS_ALLOWED_BYTES = 256 << 20
MAX_COMPRESSION_RATIO = 200  # exports compress 5 to 50 times, a decompression bomb 1,000 times
_BUFFER_BYTES = 1 << 16
_TAR_SUFFIXES = (".tar", ".tar.gz", ".tgz")
_UTF8_NAME_FLAG, _PASSWORD_FLAG = 1 << 11, 1

Opener = Callable[[], IO[bytes]]


@dataclass(frozen=True, slots=True)
class Source:
    """One input file. For an archive member, `path` includes the archive: export.zip/general/2024-01-31.json."""

    path: PurePath
    name: str  # without the .gz of a file that is decompressed on read
    open: Opener
    find_source: Callable[[PurePath], "Source | None"]  # looks up a path in the same archive or file system
    is_explicit: bool = False  # given by the user, not found in a directory or an archive
    is_hidden: bool = False  # its name, or a parent's below the input path, starts with a dot

    @property
    def suffix(self) -> str:
        return "." + self.name.rpartition(".")[2].lower()

    @property
    def stem(self) -> str:
        return self.name.rpartition(".")[0]

    def find_sibling(self, name: str, levels_up: int = 0) -> "Source | None":
        if levels_up >= len(self.path.parents):
            return None
        return self.find_source(self.path.parents[levels_up] / name) or self.find_source(
            self.path.parents[levels_up] / f"{name}.gz"
        )

    def read_bytes(self, size: int = -1) -> bytes:
        with self.open() as file:
            return file.read(size)


@contextmanager
def wrap_file_errors(path: object) -> Iterator[None]:
    """Convert read, decode and archive errors to a `FileError` whose message starts with `path`."""
    try:
        yield
    except FileError:
        raise
    except MentionError as error:
        raise FileError(f"{path}: {error}") from None
    except UnicodeError:
        raise FileError(f"{path}: the text is not valid UTF-8; save the file as UTF-8") from None
    except (EOFError, BadZipFile, gzip.BadGzipFile, tarfile.TarError, zlib.error) as error:
        raise FileError(f"{path}: the archive is truncated or corrupt ({error})") from None
    except (OSError, pa.ArrowException, NotImplementedError) as error:
        raise FileError(f"{path}: cannot be read: {getattr(error, 'strerror', None) or error}") from None


def list_sources(path: Path, open_archives: ExitStack, include_hidden: bool = False) -> list[Source]:
    """List the files at `path`. With `include_hidden`, each hidden file or directory is one source with no content."""
    return [source for source in _list_all_sources(path, open_archives) if include_hidden or not source.is_hidden]


def _list_all_sources(path: Path, open_archives: ExitStack) -> list[Source]:
    with wrap_file_errors(path):
        if path.is_dir():
            return [
                source
                for file in _walk_directory(path.resolve())
                for source in (
                    [_create_hidden_source(file)] if _is_hidden(file.name) else _list_file_sources(file, open_archives)
                )
            ]
        if not path.is_file():
            raise MentionError("not a regular file or directory" if path.exists() else "no such file or directory")
    return _list_file_sources(path.parent.resolve() / path.name, open_archives, is_explicit=True)


def _walk_directory(root: Path) -> Iterator[Path]:
    """Yield the files under `root`. Hidden directories and symlinks to directories are listed but not entered."""
    pending = [root]
    while pending:
        with os.scandir(directory := pending.pop()) as entries:
            for entry in sorted((entry for entry in entries if not _is_metadata(entry.name)), key=attrgetter("name")):
                if entry.is_dir(follow_symlinks=False) and not _is_hidden(entry.name):
                    pending.append(directory / entry.name)
                else:
                    yield directory / entry.name


def _is_hidden(name: str) -> bool:
    return name.startswith(".") and name not in (".", "..")


def _is_metadata(name: str) -> bool:
    """Return whether `name` is one of the files that macOS adds to directories and archives."""
    return name in ("__MACOSX", ".DS_Store") or name.startswith("._")


def _create_hidden_source(path: PurePath) -> Source:
    return Source(path, path.name, io.BytesIO, lambda _: None, is_hidden=True)


def _list_file_sources(path: Path, open_archives: ExitStack, is_explicit: bool = False) -> list[Source]:
    source, name = _find_disk_source(path), path.name.lower()
    if source is None:  # a pipe, a broken symlink or a symlink to a directory reads as empty
        return [Source(path, path.name, io.BytesIO, _find_disk_source)]
    if not name.endswith((".zip", *_TAR_SUFFIXES)):
        return [replace(source, is_explicit=True) if is_explicit else source]
    with wrap_file_errors(path):
        members = _list_zip_members(path, open_archives) if name.endswith(".zip") else _list_tar_members(source)
        files: dict[PurePath, Source] = {}
        hidden_paths: dict[PurePath, None] = {}
        for member_name, opener in members:
            parts = member_name.replace("\\", "/").split("/")
            if any(map(_is_metadata, parts)):
                continue
            if hidden_name := next(filter(_is_hidden, parts), None):
                hidden_paths[path.joinpath(*parts[: parts.index(hidden_name) + 1])] = None
            else:
                member = path.joinpath(*parts)
                files[member] = Source(member, member.name, opener, files.get)
        return [*files.values(), *map(_create_hidden_source, hidden_paths)]


def _find_disk_source(location: PurePath) -> Source | None:
    path = location if isinstance(location, Path) else Path(location)
    if not path.is_file():
        return None
    if path.name.lower().endswith((".gz", ".tgz")):
        return Source(path, path.stem, _create_gzip_opener(path), _find_disk_source)
    return Source(path, path.name, lambda: path.open("rb", _BUFFER_BYTES), _find_disk_source)


def _list_zip_members(path: Path, open_archives: ExitStack) -> Iterator[tuple[str, Opener]]:
    archive = open_archives.enter_context(ZipFile(path))
    members = [member for member in archive.infolist() if not member.is_dir()]
    # zipfile never returns more than a member's declared size, so the sum is an upper bound.
    _check_decompressed_size(
        sum(member.file_size for member in members if _has_data_suffix(member.filename)), path.stat().st_size
    )
    for member in members:
        name = member.filename
        if not member.flag_bits & _UTF8_NAME_FLAG:  # Slack writes UTF-8 names without setting the flag
            with suppress(UnicodeError):
                name = name.encode("cp437").decode()
        yield name, partial(_open_member, archive, member)


def _open_member(archive: ZipFile, member: ZipInfo) -> IO[bytes]:
    if member.flag_bits & _PASSWORD_FLAG:
        raise MentionError("the archive is password-protected; extract it first")
    if member.compress_type not in (ZIP_STORED, ZIP_DEFLATED):  # zipfile does not bound other methods' output
        raise MentionError("the archive uses a compression method other than deflate; extract it first")
    return archive.open(member)


def _list_tar_members(source: Source) -> Iterator[tuple[str, Opener]]:
    """Yield each member's name and opener. A tar stream is sequential, so data files are buffered in memory."""
    decompressed_size, compressed_size = 0, Path(source.path).stat().st_size
    with source.open() as file, tarfile.open(fileobj=file, mode="r|") as archive:
        for member in filter(tarfile.TarInfo.isfile, archive):
            content = b""
            if _has_data_suffix(member.name) and (data := archive.extractfile(member)):
                _check_decompressed_size(decompressed_size := decompressed_size + member.size, compressed_size)
                content = data.read()
            yield member.name, partial(io.BytesIO, content)


def _has_data_suffix(name: str) -> bool:
    return name[name.rfind(".") :].lower() in DATA_SUFFIXES


def _check_decompressed_size(decompressed_size: int, compressed_size: int) -> None:
    if decompressed_size > max(ALWAYS_ALLOWED_BYTES, MAX_COMPRESSION_RATIO * compressed_size):
        raise MentionError(
            f"the decompressed size exceeds {ALWAYS_ALLOWED_BYTES >> 20} MiB and {MAX_COMPRESSION_RATIO} times "
            "the compressed size; if you trust the archive, extract it first"
        )


def _create_gzip_opener(path: Path) -> Opener:
    @cache
    def check_size() -> None:
        """Check the size by decompressing once before parsing, since gzip's size field cannot be trusted."""
        with path.open("rb") as compressed, gzip.open(compressed) as decompressed:
            while decompressed.read(1 << 20):
                _check_decompressed_size(decompressed.tell(), compressed.tell())

    def open_gzip() -> IO[bytes]:
        check_size()
        return io.BufferedReader(gzip.open(path), _BUFFER_BYTES)  # type: ignore[type-var]

    return open_gzip
