"""Regenerate the results table of docs/evaluation.md and the paired tests of its claims, cheapest runs first."""

import sys
from collections.abc import Mapping
from pathlib import Path
from statistics import mean, stdev
from typing import Any

from absl import flags

sys.path.insert(0, str(Path(__file__).parent.parent))  # Makes `experiments` importable when run as a script.

from experiments.sweeps.patch_series import format_series_table
from experiments.sweeps.results import ResultStore
from mention_jax.cli.shell import run_command
from mention_jax.data.corpus import Corpus
from mention_jax.data.read import read_corpus
from mention_jax.errors import MentionError
from mention_jax.evaluation.metrics import Outcomes
from mention_jax.evaluation.report import format_p_value, format_table
from mention_jax.evaluation.significance import compare_pairs
from mention_jax.runtime.files import wrap_write_errors
from mention_jax.store.split import compute_reciprocal_ranks

COLUMNS = {
    f"{corpus}-{protocol}": (corpus, protocol)
    for corpus in ("git_uboot", "twitter_congress")
    for protocol in ("paper", "live")
}
_SMALL = {"dim": 64, "hops": 2}
_RULES = ("frequency", "recency")  # they make no random choice, so they run once
ROWS: dict[str, tuple[str, Mapping[str, Any]]] = {  # by ascending cost
    **{model: (model, {}) for model in (*_RULES, "random", "pmf", "tr-cmpmf", "ua-cmpmf", "ps-cmpmf", "ss-cmpmf")},
    **{model: (model, {}) for model in ("cmpmf", "car", "pmpr", "a-uuttm")},
    "cmpmf-published": ("cmpmf", {"published": True}),
    **{f"{model}-small": (model, _SMALL) for model in ("u-mnn", "u-hmnn", "au-hmnn")},
    "au-hmnn-small-uniform": ("au-hmnn", _SMALL | {"half_life": 0, "pin_memories": False}),
    "au-hmnn-small-newest": ("au-hmnn", _SMALL | {"memories": "newest"}),
    "au-hmnn-small-published": ("au-hmnn", _SMALL | {"published": True}),
    "au-hmnn": ("au-hmnn", {}),
}
# A row that is meant for one protocol has no cells under the other.
_PROTOCOL_BY_ROW = {"au-hmnn-small-uniform": "live", "au-hmnn-small-newest": "live", "au-hmnn-small-published": "paper"}
CLAIMS = (  # pairs of rows
    *(("au-hmnn", other) for other in ("frequency", "recency", "pmpr", "car", "a-uuttm", "au-hmnn-small")),
    *(("au-hmnn-small", other) for other in ("frequency", "u-hmnn-small", "cmpmf")),
    *(("au-hmnn-small", f"au-hmnn-small-{variant}") for variant in ("uniform", "newest", "published")),
    *((f"au-hmnn-small-{variant}", "frequency") for variant in ("uniform", "newest", "published")),
    ("u-hmnn-small", "u-mnn-small"),
    *(("cmpmf", other) for other in ("frequency", "pmf", "car", "cmpmf-published")),
    *(("cmpmf-published", other) for other in ("frequency", "pmf")),
    ("pmf", "frequency"),
    *(("ua-cmpmf", other) for other in ("tr-cmpmf", "ps-cmpmf", "ss-cmpmf")),
    *(("tr-cmpmf", other) for other in ("ps-cmpmf", "ss-cmpmf")),
    ("ps-cmpmf", "ss-cmpmf"),
)
_MAX_REPEATED_CPU_SECONDS = 300  # a longer run gets one seed
_NOT_RUN = "not run"
Cells = dict[str, dict[str, list[Outcomes]]]  # by column and row: a run for each seed


def define_flags(values: flags.FlagValues) -> None:
    description = "Directory with NAME.parquet for each corpus. Default: build them with the bundled specs."
    flags.DEFINE_string("corpora", None, description, flag_values=values)
    flags.DEFINE_string("out", "results/table", "Output directory.", flag_values=values)
    flags.DEFINE_integer("seeds", 3, "Seeds for each run that takes under five CPU minutes.", 1, flag_values=values)
    for name, choices in (("rows", ROWS), ("columns", COLUMNS)):
        description = f"The {name} to run. The tables also have every earlier run of this code."
        flags.DEFINE_list(name, list(choices), description, flag_values=values)
    flags.DEFINE_bool("quiet", False, "Print no progress.", flag_values=values)


def write_tables(values: flags.FlagValues) -> None:
    for name, choices in (("rows", ROWS), ("columns", COLUMNS)):
        if unknown := [each for each in values[name].value or () if each not in choices]:
            raise MentionError(f"--{name} has the unknown value {unknown[0]!r}; choose from {', '.join(choices)}")
    corpora = {name: _read_reference_corpus(name, values.corpora) for name in dict(COLUMNS.values())}
    stores = {
        column: ResultStore(corpora[name], protocol, Path(values.out, column), quiet=values.quiet)
        for column, (name, protocol) in COLUMNS.items()
    }
    for row in (row for row in ROWS if row in values.rows):
        for column in values.columns:
            if has_cell(row, column):
                run_seeds(stores[column], row, values.seeds)
    cells = {
        column: {row: runs for row in ROWS if (runs := find_seeds(store, row, values.seeds))}
        for column, store in stores.items()
    }
    series = {column: (stores[column].evaluator, cells[column]) for column in COLUMNS if column.startswith("git_uboot")}
    tables = {"mrr": format_mrr_table(cells), "claims": format_claims(cells), "series": format_series_table(series)}
    for name, table in tables.items():
        with wrap_write_errors(Path(values.out)):
            Path(values.out, f"{name}.md").write_text(f"{table}\n", encoding="utf-8")
        print(f"\n{table}")


def has_cell(row: str, column: str) -> bool:
    return _PROTOCOL_BY_ROW.get(row) in (None, COLUMNS[column][1])


def run_seeds(store: ResultStore, row: str, seed_count: int) -> None:
    model, settings = ROWS[row]
    if store.get_or_evaluate(model, settings).cpu_seconds < _MAX_REPEATED_CPU_SECONDS and model not in _RULES:
        for seed in range(1, seed_count):
            store.get_or_evaluate(model, {**settings, "seed": seed})


def find_seeds(store: ResultStore, row: str, seed_count: int) -> list[Outcomes]:
    model, settings = ROWS[row]
    runs = (store.find_run(model, {**settings, "seed": seed}) for seed in range(seed_count))
    return [run.outcomes for run in runs if run]


def format_mrr_table(cells: Cells) -> str:
    """Return each cell's MRR, with the standard deviation and the number of seeds where there are several."""

    def format_cell(runs: list[Outcomes]) -> str:
        values = [compute_reciprocal_ranks(run.hits).mean() for run in runs]
        return f"{mean(values):.3f}" + (f" ± {stdev(values):.3f} ({len(runs)})" if len(runs) > 1 else "")

    rows = [
        [
            row,
            *(
                format_cell(runs[row]) if row in runs else _NOT_RUN * has_cell(row, column)
                for column, runs in cells.items()
            ),
        ]
        for row in ROWS
    ]
    return format_table(["Model", *cells], rows)


def format_claims(cells: Cells) -> str:
    """Return each claim's difference in MRR and its p-value, with Holm's correction over the claims of one column."""
    columns = []
    for column, runs in cells.items():
        missing = {claim: _NOT_RUN * all(has_cell(row, column) for row in claim) for claim in CLAIMS}
        claims = [claim for claim in CLAIMS if all(row in runs for row in claim)]
        tests = (each["mrr"] for each in compare_pairs([(runs[first], runs[second]) for first, second in claims]))
        texts = (f"{test['difference']:+.3f} ({format_p_value(test['adjusted_p_value'])})" for test in tests)
        columns.append(missing | dict(zip(claims, texts, strict=True)))
    rows = [[" minus ".join(claim), *(column[claim] for column in columns)] for claim in CLAIMS]
    return format_table(["Difference in MRR (p)", *cells], rows)


def _read_reference_corpus(name: str, directory: str | None) -> Corpus:
    """Read a corpus, with the profiles in NAME.users.csv if the corpus directory has that file."""
    users_path = Path(directory or ".", f"{name}.users.csv")
    data = Path(directory, f"{name}.parquet") if directory else name
    return read_corpus(data, users=users_path if users_path.exists() else None)


if __name__ == "__main__":
    run_command(__doc__, define_flags, write_tables, sys.argv[1:])
