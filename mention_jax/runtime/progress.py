"""A progress bar on standard error, shown only on a terminal."""

from collections.abc import Iterable, Iterator, Sized
from typing import TypeVar

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

T = TypeVar("T", bound=Sized)


def track_rows(chunks: Iterable[T], description: str, row_count: int | None, quiet: bool) -> Iterator[T]:
    """Yield `chunks`, and advance a bar by the length of each. `row_count` is their total, if it is known."""
    console = Console(stderr=True)
    if quiet or not console.is_terminal:
        yield from chunks
        return
    columns = (TextColumn(description), BarColumn(16), TextColumn("{task.completed:,} rows"), TimeElapsedColumn())
    with Progress(*columns, console=console, transient=True) as progress:
        task = progress.add_task("", total=row_count)
        for chunk in chunks:
            yield chunk
            progress.advance(task, len(chunk))
