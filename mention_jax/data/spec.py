"""Reader options, from the flags or from the `[corpus]` table of a spec file."""

import tomllib
from collections.abc import Mapping
from pathlib import Path

import msgspec

from mention_jax.data.corpus import SCHEMA
from mention_jax.data.format_names import PLATFORM_FORMATS, TABLE_FORMATS
from mention_jax.data.sources import Source
from mention_jax.data.tables.columns import ColumnSelection, normalize_column_name
from mention_jax.errors import MentionError

REQUIRED_COLUMNS = ("author", "time", "text")
SPLIT_COLUMN = "split"  # follows the columns of SCHEMA in a corpus whose tables fill it
_COLUMN_NAMES = (*SCHEMA.names, SPLIT_COLUMN)
FILE_PLACEHOLDER, DIRECTORY_PLACEHOLDER = "{file}", "{folder}"


class Spec(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The `[corpus]` table of a spec file. docs/data.md describes each field."""

    path: str = ""
    repository: str = ""
    files: str = "*"
    exclude: tuple[str, ...] = ()
    format: str | None = None
    header: tuple[str, ...] = ()
    columns: dict[str, str] = {}
    bots: tuple[str, ...] = ()
    only_authors: bool = False
    private: bool = False
    shared: bool = False
    public_channels: tuple[str, ...] = ()
    # Of a reference corpus, which `reference.selection` rebuilds.
    reference: str = ""
    commit: str = ""
    sample: float = 1.0  # the fraction kept of the posts that have no target
    min_mentions: int = 0  # make a user without posts a target; 0 never does
    sha256: str = ""

    def __post_init__(self) -> None:
        if self.format not in (None, *TABLE_FORMATS, *PLATFORM_FORMATS):
            raise MentionError(
                f"unknown format {self.format!r}; choose from {', '.join((*TABLE_FORMATS, *sorted(PLATFORM_FORMATS)))}"
            )
        if (self.columns or self.header) and self.format not in (None, *TABLE_FORMATS, "twitter-table"):
            raise MentionError(f"columns and header are for tables, not for the format {self.format}")
        if unknown := [name for name in self.columns if name not in _COLUMN_NAMES]:
            raise MentionError(f"columns can map {', '.join(_COLUMN_NAMES)}, but not {unknown[0]!r}")
        if unmapped := [name for name in REQUIRED_COLUMNS if not self.columns.get(name, name).strip()]:
            raise MentionError(f"columns must name a column for {unmapped[0]}")
        if not all(pattern.strip("./") for pattern in (self.files, *self.exclude)):
            raise MentionError("files and exclude must be glob patterns such as *.csv")

    def apply_options(self, options: dict[str, object]) -> "Spec":
        """Return a validated copy in which `options` override the fields."""
        if isinstance(columns := options.get("columns"), Mapping):
            options = options | {"columns": self.columns | dict(columns)}
        try:
            return msgspec.convert(msgspec.structs.asdict(self) | options, Spec)
        except msgspec.ValidationError as error:
            raise MentionError(str(error)) from None

    def resolve_data_path(self, spec_file: Path) -> Path:
        if not self.path:
            raise MentionError("the spec has no path; add one, or pass the data with a second --data")
        path = Path(self.path).expanduser()
        if existing_path := next(
            (candidate for candidate in (spec_file.parent / path, path) if candidate.exists()), None
        ):
            return existing_path
        hint = f"; get it with: git clone {self.repository}" if self.repository else ""
        raise MentionError(f"{path} is neither in the working directory nor in the spec's directory{hint}")

    def matches_source(self, source: Source) -> bool:
        return (self.files == "*" or source.path.match(self.files)) and not any(map(source.path.match, self.exclude))

    def get_column_mapping(self) -> dict[str, str]:
        """Return the mapping from corpus column name to the file's normalized column name."""
        return {
            name: file_column
            for name in _COLUMN_NAMES
            if (file_column := normalize_column_name(self.columns.get(name, name)))
        }

    def build_column_selection(self) -> ColumnSelection:
        names = {
            corpus_name: file_column
            for corpus_name, file_column in self.get_column_mapping().items()
            if file_column not in (FILE_PLACEHOLDER, DIRECTORY_PLACEHOLDER)
        }
        required = [
            file_column
            for corpus_name, file_column in names.items()
            if corpus_name in REQUIRED_COLUMNS or corpus_name in self.columns
        ]
        return ColumnSelection(required, list(names.values()), list(map(normalize_column_name, self.header)))


def get_bundled_spec_path(name: str) -> Path:
    return Path(__file__).parent / "specs" / f"{name}.toml"


def read_spec(path: Path) -> Spec | None:
    """Return the `[corpus]` table, or None if the file describes a synthetic community."""
    try:
        tables = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        if "synthetic" in tables:
            return None
        return msgspec.convert(tables["corpus"], Spec)
    except KeyError:
        raise MentionError("the spec has neither a [corpus] nor a [synthetic] table") from None
    except (ValueError, RecursionError) as error:
        raise MentionError(f"cannot read the spec: {error}") from None
