import csv

import ir_measures
import numpy as np
import pytest
from markdown_it import MarkdownIt
from scipy.stats import ttest_rel

import mention_jax as mj
from mention_jax.evaluation.metrics import LIST_LENGTHS, Outcomes, compute_metrics
from mention_jax.evaluation.report import format_metrics
from mention_jax.evaluation.significance import compare_pairs
from mention_jax.evaluation.trec import write_qrels, write_run
from mention_jax.store.split import MAX_RANK, PROTOCOLS
from tests.support import generate_corpus


def measure_files(directory, run_name, *measures):
    files = ir_measures.read_trec_qrels(str(directory / "qrels")), ir_measures.read_trec_run(str(directory / run_name))
    values = ir_measures.calc_aggregate(map(ir_measures.parse_measure, measures), *files)
    return [values[ir_measures.parse_measure(measure)] for measure in measures]


def make_outcomes(ranks):
    return Outcomes(np.array(ranks)[:, None] == np.arange(1, MAX_RANK + 1), np.ones(len(ranks)))


@pytest.fixture(scope="module")
def small_corpus():
    return generate_corpus(posts=500, mention_rate=0.5, mentions_per_query=1.6)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_ir_measures_reproduces_the_metrics_from_the_run_files(small_corpus, protocol, tmp_path):
    (result,) = mj.evaluate(small_corpus, "frequency", protocol, rankings_directory=tmp_path, quiet=True)
    mrr, target_count = measure_files(tmp_path, "frequency.run", "RR", "NumRel")
    assert target_count > result["queries"]
    assert result["mrr"] == pytest.approx(mrr, abs=1e-4)
    for k in LIST_LENGTHS:
        precision, macro_recall = measure_files(tmp_path, "frequency.run", f"P@{k}", f"R@{k}")
        recall = precision * k * result["queries"] / target_count
        actual = [result[f"{metric}@{k}"] for metric in ("precision", "macro_recall", "recall")]
        assert actual == pytest.approx([precision, macro_recall, recall], abs=1e-4)


def test_trec_files_keep_spaces_in_names_and_empty_rankings(tmp_path):
    targets = {"post 1": ["ann lee"], "post%201": ["bob"]}
    write_qrels(tmp_path / "qrels", targets)
    write_run(tmp_path / "run", "my model", targets, [["ann%20lee", "ann lee"], []])
    assert measure_files(tmp_path, "run", "RR", "NumQ") == [(1 / 2 + 0) / 2, 2]


def test_seeds_give_the_mean_the_spread_and_a_run_file_each(small_corpus, tmp_path):
    result, baseline = mj.evaluate(
        small_corpus,
        ["random", "recency"],
        "paper",
        seeds=3,
        baseline="recency",
        rankings_directory=tmp_path,
        quiet=True,
    )
    by_seed = [measure_files(tmp_path, f"{directory}random.run", "RR")[0] for directory in ("", "seed-1/", "seed-2/")]
    assert len(set(by_seed)) == 3
    assert [result["mrr"], result["spread"]["mrr"]] == pytest.approx(
        [np.mean(by_seed), np.std(by_seed, ddof=1)], abs=1e-4
    )
    assert result["comparison"]["mrr"]["difference"] == pytest.approx(result["mrr"] - baseline["mrr"], abs=2e-4)
    assert (baseline["spread"]["mrr"], "comparison" in baseline) == (0, False)
    cells = [cell.strip() for cell in format_metrics([result]).splitlines()[-1].split("|")]
    assert cells[-5:-2] == ["3", f"{result['spread']['mrr']:.3f}", f"{result['comparison']['mrr']['difference']:+.3f}"]


def test_an_unknown_baseline_is_reported(small_corpus):
    with pytest.raises(mj.MentionError, match=r"baseline must be one of the models \(random\); got 'car'"):
        mj.evaluate(small_corpus, "random", baseline="car")


def test_tests_are_paired_and_have_holms_correction():
    ranks = np.random.default_rng(0).integers(2, 10, 60)
    improved = [ranks - (np.arange(60) < count) for count in (12, 6, 0)]
    tests = [
        each["mrr"] for each in compare_pairs([([make_outcomes(each)], [make_outcomes(ranks)]) for each in improved])
    ]
    p_values = [ttest_rel(1 / each, 1 / ranks).pvalue for each in improved[:2]]
    assert [test["p_value"] for test in tests] == pytest.approx([*p_values, 1])
    assert [test["adjusted_p_value"] for test in tests] == pytest.approx([3 * p_values[0], 2 * p_values[1], 1])


def test_a_name_stays_text_in_every_table_format():
    name = r"=a|b_ & <i>*50%*</i> \x"
    results = [{"model": name, **compute_metrics(make_outcomes([1, 2]))}]
    html = MarkdownIt().enable("table").render(format_metrics(results))
    assert r"<td>=a|b_ &amp; &lt;i&gt;*50%*&lt;/i&gt; \x</td>" in html
    (row,) = csv.DictReader(format_metrics(results, "csv").splitlines())
    assert (row["model"], row["mrr"]) == (f"'{name}", "0.75")
    escaped = r"=a\textbar{}b\_ \& \textless{}i\textgreater{}{*}50\%{*}\textless{}/i\textgreater{} \textbackslash{}x"
    assert f"\n{escaped} & 2 & 0.750" in format_metrics(results, "latex")
