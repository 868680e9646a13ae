"""The reports that `train` prints: the model's metrics beside those of the rules, and examples."""

from collections.abc import Mapping
from typing import Any

from mention_jax.data.corpus import Corpus
from mention_jax.errors import MentionError
from mention_jax.evaluation.comparison import evaluate
from mention_jax.evaluation.metrics import Outcomes, compute_metrics
from mention_jax.evaluation.report import PROTOCOL_NOTES, format_metrics, sanitize_text, truncate_text
from mention_jax.models.au_hmnn.settings import MemoryNetworkSettings
from mention_jax.models.base import Model
from mention_jax.models.baselines.rules import Frequency, Recency
from mention_jax.models.settings import Settings
from mention_jax.retrieval.query_batch import QueryBatch
from mention_jax.runtime.arrays import Ids
from mention_jax.runtime.user_cache import get_cache_directory
from mention_jax.store.split import Split
from mention_jax.text.mentions import strip_handles

_EXAMPLE_COUNT = 3
_RULES = (Frequency, Recency)
_LIVE_HEADING = (
    "Live protocol: the newest queries, ranked from earlier posts only. They chose when to stop; `evaluate` tests on "
    "others."
)
_MEMORY_NETWORK_NOTE = (
    "{name} scores a candidate from texts alone. It sees no mention counts, times or channels, which are what "
    "frequency and recency rank by, so it can trail them where habit or timing decides who is mentioned. live-hmnn "
    "reads all of these."
)


def build_paper_report(corpus: Corpus, model: str, settings: Mapping[str, Any], quiet: bool) -> str:
    """Train `model` again on the paper protocol's split, and return its test metrics."""
    models, checkpoints = [*(rule.name for rule in _RULES), model], get_cache_directory("checkpoints")
    try:
        results = evaluate(corpus, models, "paper", checkpoints=checkpoints, quiet=quiet, **settings)
    except MentionError as error:  # the trained model is already saved, and its own report must still be printed
        return f"The paper protocol was not measured: {sanitize_text(str(error))}"
    return f"{PROTOCOL_NOTES['paper']}\n\n{format_metrics(results)}"


def build_validation_report(model: Model[Any]) -> str:
    split = Split.from_history(model.history, "live", model.settings.seed)
    split = split.limit_validation(model.max_validation_queries)
    rows = split.validation
    if not len(rows):
        return "There are too few queries to hold any out, so the model was not measured."
    queries, target_counts = QueryBatch.from_split(split, rows), model.history.columns.mentions.get_lengths(rows)
    models = {each.name: each for each in (*(rule(model.history, Settings(), {}) for rule in _RULES), model)}
    rankings = {name: ranker.rank(queries).users for name, ranker in models.items()}
    results = [
        {"model": name, **compute_metrics(Outcomes(split.compute_hits(rows, ranking), target_counts))}
        for name, ranking in rankings.items()
    ]
    public_queries = [query for query, row in enumerate(rows) if not model.history.is_private(row)]
    examples = [
        _format_example(split, rows[query], rankings[model.name].get_row(query))
        for query in public_queries[-_EXAMPLE_COUNT:]
    ]
    notes = [_MEMORY_NETWORK_NOTE.format(name=model.name)] * isinstance(model.settings, MemoryNetworkSettings)
    return "\n\n".join([_LIVE_HEADING, format_metrics(results), *notes, *examples])


def _format_example(split: Split, row: int, ranked_users: Ids) -> str:
    history, names = split.history, split.history.users.names
    targets = [names[user] for user in split.get_target_ids(row)]
    text = truncate_text(strip_handles(history.get_cell(row, "text"), targets))
    lines = [
        f"{names[history.columns.authors[row]]}: {text}",
        f"suggested: {', '.join(names[user] for user in ranked_users[:3])}",
        f"mentioned: {', '.join(targets)}",
    ]
    return "\n  ".join(map(sanitize_text, lines))
