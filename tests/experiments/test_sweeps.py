import re
import subprocess
import sys

import pyarrow.parquet as pq
import pytest

import mention_jax as mj
from experiments import bench, cmpmf_sweep, papers, results_table
from experiments.sweeps import results as results_module
from experiments.sweeps.grid import run_sweep
from experiments.sweeps.patch_series import find_seen_series
from experiments.sweeps.results import ResultStore
from mention_jax.cli.shell import run_command
from mention_jax.evaluation import comparison
from mention_jax.evaluation.protocols import Evaluator
from mention_jax.ops import btm
from mention_jax.persistence.code_version import compute_code_version
from tests.support import ROOT, TINY_SETTINGS, generate_corpus, make_corpus, make_post


def record_calls(monkeypatch, module, name):
    calls, original = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *args, **kwargs: calls.append(args) or original(*args, **kwargs))
    return calls


def get_hits(store):
    return store.get_or_evaluate("frequency", {}).outcomes.hits.tolist()


def test_sweep_shares_topic_model_and_reuses_cached_results(corpus, tmp_path, monkeypatch):
    topic_fits, fits = (
        record_calls(monkeypatch, btm, "fit_biterm_model"),
        record_calls(monkeypatch, comparison, "fit_model"),
    )
    run_sweep(ResultStore(corpus, "paper", tmp_path, quiet=True), "grid", "cmpmf", {"alpha": [0, 1]}, TINY_SETTINGS)
    assert (len(topic_fits), len(fits)) == (1, 3)
    run_sweep(
        ResultStore(corpus, "paper", tmp_path, quiet=True), "grid", "cmpmf", {"alpha": [0, 0.5, 1]}, TINY_SETTINGS
    )
    assert [settings.alpha for _, _, settings, _ in fits[3:]] == [0.5]
    assert (tmp_path / "grid.md").read_text().count("cmpmf alpha=") == 3
    assert (tmp_path / "grid-alpha.png").read_bytes().startswith(b"\x89PNG")


def test_cached_results_depend_on_corpus_and_not_on_run_order(corpus, tmp_path):
    store = ResultStore(corpus, "live", tmp_path / "a", quiet=True)
    store.get_or_evaluate("recency", {})
    expected = get_hits(store)
    assert expected == get_hits(ResultStore(corpus, "live", tmp_path / "b", quiet=True))
    assert expected != get_hits(ResultStore(generate_corpus(seed=1), "live", tmp_path / "a", quiet=True))


def test_cached_results_depend_on_the_source_code(corpus, tmp_path, monkeypatch):
    is_cached = []
    for source in ("x = 1", "x = 1", "x = 2"):
        (tmp_path / "model.py").write_text(source)
        monkeypatch.setattr(results_module, "compute_code_version", lambda: compute_code_version.__wrapped__(tmp_path))
        store = ResultStore(corpus, "paper", tmp_path, quiet=True)
        is_cached.append(store.find_run("frequency", {}) is not None)
        store.get_or_evaluate("frequency", {})
    assert is_cached == [False, True, False]


def test_results_table_has_seeds_paired_tests_and_missing_runs(tmp_path, monkeypatch):
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", "")
    monkeypatch.setattr(results_table, "ROWS", {name: (name, {}) for name in ("frequency", "random", "car")})
    monkeypatch.setattr(results_table, "CLAIMS", [("frequency", "random")])
    corpus = generate_corpus(posts=500, mention_rate=0.5)
    for name in ("git_uboot", "twitter_congress"):
        pq.write_table(corpus.posts, tmp_path / f"{name}.parquet")
    flags = {"corpora": tmp_path, "out": tmp_path, "rows": "frequency,random", "columns": "git_uboot-paper"}
    arguments = [f"--{name}={value}" for name, value in flags.items()]
    run_command("", results_table.define_flags, results_table.write_tables, arguments)
    first, second = mj.evaluate(corpus, ["frequency", "random"], "paper", seeds=3, baseline="random", quiet=True)
    cells = {
        name: re.findall(r"(?m)^\|.*?\| (.*?) *\|", (tmp_path / f"{name}.md").read_text())[2:]
        for name in ("mrr", "claims")
    }
    assert cells["mrr"] == [
        f"{first['mrr']:.3f}",
        f"{second['mrr']:.3f} ± {second['spread']['mrr']:.3f} (3)",
        "not run",
    ]
    assert cells["claims"][0].startswith(f"{first['comparison']['mrr']['difference']:+.3f} (")


def test_a_series_is_seen_once_another_of_its_queries_is_visible():
    minutes = [*range(0, 1_200, 100), 1_110, 1_300, 1_310]  # the last three are the test queries
    evaluator = Evaluator(make_corpus([make_post(minute, "ann", "@bob") for minute in minutes]), "live", seed=0)
    assert find_seen_series(evaluator).tolist() == [True, False, True]


def test_comparison_writes_table_and_plot(corpus, tmp_path, monkeypatch):
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", "")
    pq.write_table(corpus.posts, tmp_path / "posts.parquet")
    flags = TINY_SETTINGS | {"only": "corpus,cmpmf-variants", "data": tmp_path / "posts.parquet", "out": tmp_path}
    run_command("", papers.define_flags, papers.run_experiments, [f"--{name}={value}" for name, value in flags.items()])
    report = (tmp_path / "cmpmf-variants.md").read_text()
    assert all(f"| {model} " in report for model in papers.COMPARISONS["cmpmf-variants"])
    assert {path.suffix for path in tmp_path.glob("cmpmf-variants.*")} == {".md", ".csv", ".tex", ".png"}
    assert re.search(rf"Queries +\| {len(corpus.get_query_rows())} ", (tmp_path / "corpus.md").read_text())


def test_cmpmf_sweep_runs_as_script(tmp_path):
    command = [sys.executable, ROOT / "experiments/cmpmf_sweep.py", "--alpha=0.6", "--topics=4", "--iterations=2"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert "cmpmf topics=4 alpha=0.6" in result.stdout, result.stderr
    assert (tmp_path / "results/synthetic-paper/cmpmf_sweep.md").exists()


@pytest.mark.parametrize(
    ("script", "run_script"),
    [(papers, papers.run_experiments), (cmpmf_sweep, cmpmf_sweep.run_experiment), (bench, bench.run_benchmarks)],
)
def test_missing_matplotlib_is_reported_before_training(script, run_script, tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(SystemExit):
        run_command("", script.define_flags, run_script, [f"--out={tmp_path}"])
    assert capsys.readouterr() == ("", 'error: plotting requires matplotlib; run: pip install ".[experiments]"\n')
    assert not list(tmp_path.iterdir())
