"""Table 1 of both papers and Figure 1(c) of the CMPMF paper, for the corpus at hand."""

import numpy as np

from experiments.sweeps.plots import plot_mention_counts
from experiments.sweeps.results import ResultStore
from mention_jax.evaluation.report import format_table, sanitize_text
from mention_jax.store.building import build_history


def write_corpus_statistics(store: ResultStore) -> None:
    corpus = store.evaluator.corpus
    post_columns, query_rows = build_history(corpus).columns, corpus.get_query_rows().astype(np.int32)
    queries, mentioned = post_columns.mentions.get_pairs(query_rows)
    authors = post_columns.authors[query_rows]
    user_count, author_count = len(np.union1d(post_columns.authors[: len(corpus)], mentioned)), len(np.unique(authors))
    pair_count = np.unique([authors[queries], mentioned], axis=1).shape[1]
    statistics = {
        "Posts": f"{len(corpus):,}",
        "Users": f"{user_count:,}",
        "Queries": f"{len(query_rows):,}",
        "Mentions": f"{len(mentioned):,}",
        "Pairs of an author and a mentioned user": f"{pair_count:,}",
        "Queries per author who has any": f"{len(query_rows) / author_count:.1f}",
        "Mentioned users per such author": f"{pair_count / author_count:.1f}",
        "Density of the users-by-queries matrix": f"{len(mentioned) / user_count / len(query_rows):.3%}",
    }
    caption = sanitize_text(corpus.source)
    store.write_markdown("corpus", caption, format_table(["Statistic", "Value"], list(statistics.items())))
    plot_mention_counts(np.bincount(queries), caption, store.output_directory / "corpus.png")
