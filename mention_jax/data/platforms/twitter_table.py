"""Tweets in a table, where retweets and replies can be detected only from the text."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from mention_jax.data.platforms.builder import ExportBuilder
from mention_jax.data.platforms.twitter_text import is_retweet, parse_tweet_text
from mention_jax.data.platforms.users import make_handle_key
from mention_jax.data.sources import Source, wrap_file_errors
from mention_jax.data.spec import Spec
from mention_jax.data.tables.columns import ColumnSelection
from mention_jax.data.tables.files import read_table
from mention_jax.data.tables.posts import read_mapped_table, read_names, validate_posts
from mention_jax.text.mentions import strip_at_sign

_PROTECTED_COLUMNS = (
    "protected",
    "is_protected",
    "user_protected",
    "author_protected",
    "user.protected",
    "author.protected",
)
_TRUE_VALUES = ("true", "t", "yes", "y", "1")
_HEAD_BYTES = 1 << 16


def read_export(sources: Sequence[Source], builder: ExportBuilder) -> None:
    for source in sources:
        with wrap_file_errors(source.path):
            table = read_mapped_table(source, builder.spec)
            posts = validate_posts(table, builder.statistics)
            builder.restricted_authors.update(
                map(make_handle_key, _read_protected_authors(source, builder.spec, table))
            )
        posts = posts.set_column(2, "time", posts["time"].cast(pa.int64()))
        columns = (
            posts[name].to_pylist() for name in ("id", "author", "time", "text", "channel", "reply_to", "private")
        )
        assume_reply = "reply_to" not in table.column_names
        for id, author, microseconds, text, channel, parent, private in zip(*columns, strict=True):
            if is_retweet(text):
                builder.skip_record("repost")
            else:
                segments = parse_tweet_text(builder, text, None, assume_reply or parent is not None)
                builder.add_post(id, make_handle_key(author), microseconds / 1e6, segments, channel, parent, private)


def _read_protected_authors(source: Source, spec: Spec, mapped_table: pa.Table) -> set[str]:
    """Return the authors who have a true value in any of `_PROTECTED_COLUMNS`."""
    if (
        source.suffix != ".parquet"
        and not spec.header
        and b"protected" not in source.read_bytes(_HEAD_BYTES).replace(b"\0", b"").lower()
    ):
        return set()  # avoids a second pass over the file
    selection, author_column = spec.build_column_selection(), spec.get_column_mapping()["author"]
    required = [author_column] if author_column in selection.required else []
    table = read_table(source, ColumnSelection(required or selection.required, _PROTECTED_COLUMNS, selection.header))
    authors: set[str] = set()
    for name in set(_PROTECTED_COLUMNS).intersection(table.column_names):
        is_protected = pc.is_in(pc.utf8_lower(read_names(table, name)), pa.array(_TRUE_VALUES))
        if pc.any(is_protected).as_py():
            # Without an author column, the path names the one author of the file.
            handles = (
                read_names(table, author_column).filter(is_protected)
                if required
                else read_names(mapped_table, "author")
            )
            authors.update(map(strip_at_sign, pc.unique(handles).drop_null().to_pylist()))
    return authors
