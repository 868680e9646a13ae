"""Rankings and targets as TREC run and qrels files."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from urllib.parse import quote

from mention_jax.runtime.files import replace_file, wrap_write_errors
from mention_jax.store.split import MAX_RANK

_UNSAFE_CHARACTER = re.compile(r"[%\s\x00-\x1f\x7f]|^#")  # trec_eval reads a leading # as a comment
_NO_USER = "%none"  # cannot be an encoded handle


def write_qrels(path: Path, targets: Mapping[str, Sequence[str]]) -> None:
    """Write the handles in `targets`, by post id."""
    _write_rows(path, ((_encode(query), 0, _encode(user), 1) for query, users in targets.items() for user in users))


def write_run(path: Path, name: str, query_ids: Iterable[str], rankings: Sequence[Sequence[str]]) -> None:
    """Write scores that follow from the ranks, because readers sort by score and break ties in their own way.

    An empty ranking gets a placeholder, because most readers would leave its query out of the mean.
    """
    rows = (
        (_encode(query), "Q0", user, rank, MAX_RANK + 1 - rank, _encode(name))
        for query, users in zip(query_ids, rankings, strict=True)
        for rank, user in enumerate(list(map(_encode, users)) or [_NO_USER], 1)
    )
    _write_rows(path, rows)


def _encode(field: str) -> str:
    return _UNSAFE_CHARACTER.sub(lambda match: quote(match[0]), field)


def _write_rows(path: Path, rows: Iterable[Sequence[object]]) -> None:
    with wrap_write_errors(path.parent), replace_file(path) as file:
        file.writelines(f"{' '.join(map(str, row))}\n".encode() for row in rows)
