"""The corpus statistics that `inspect` prints."""

from typing import Any

import pyarrow.compute as pc

from mention_jax.data.corpus import Corpus
from mention_jax.data.large_tables import find_distinct
from mention_jax.text.mentions import normalize_handle

MIN_TRAINING_QUERIES = 100  # with fewer, too few can be held out for early stopping and evaluation


def summarize_corpus(corpus: Corpus) -> dict[str, Any]:
    posts = corpus.posts
    authors, mentioned = (set(map(normalize_handle, find_distinct(posts[name]))) for name in ("author", "mentions"))
    query_count = len(corpus.get_query_rows())
    return {
        "source": corpus.source,
        "formats": dict(corpus.formats),
        "posts": len(corpus),
        "authors": len(authors),
        "queries": query_count,
        "mentions": pc.sum(pc.list_value_length(posts["mentions"])).as_py(),
        "mentioned_users": len(mentioned),
        "mentioned_users_without_posts": len(mentioned - authors),
        "channels": len(find_distinct(posts["channel"])),
        "replies": pc.count(posts["reply_to"]).as_py(),
        "profiles": len(corpus.profiles),
        "first_time": posts["time"][0].as_py().isoformat(),
        "last_time": posts["time"][-1].as_py().isoformat(),
        "private_posts": pc.sum(posts["private"]).as_py(),
        "redacted_posts": corpus.redacted,
        "skipped": dict(corpus.skipped),
        "skipped_mentions": dict(corpus.skipped_mentions),
        "unread_files": list(corpus.unread_files),
        "enough_to_train": query_count >= MIN_TRAINING_QUERIES,
    }
