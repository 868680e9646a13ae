import csv
import json
import re
import sys
from dataclasses import replace
from importlib.metadata import version

import pyarrow.parquet as pq
import pytest

import mention_jax as mj
from mention_jax.cli.main import main
from tests.support import make_corpus, make_post, run_python


@pytest.fixture
def run_cli(monkeypatch, capsys, tmp_path, corpus):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", "")
    pq.write_table(corpus.posts, "posts.parquet")

    def run_cli(line):
        monkeypatch.setattr(sys, "argv", ["mention-jax", *line.split()])
        try:
            main()
        except SystemExit as exit:
            return (exit.code, *capsys.readouterr())
        return (0, *capsys.readouterr())

    return run_cli


def test_train_then_recommend(run_cli, corpus, tmp_path):
    status, out, err = run_cli("train --data=posts.parquet --model=au-hmnn --out=m --dim=8 --hops=1 --max_steps=2")
    assert status == 0
    assert all(part in out for part in ("| frequency", "| au-hmnn", "suggested:", "sees no mention counts"))
    assert (tmp_path / "m/logs/au-hmnn/curves.png").read_bytes().startswith(b"\x89PNG")
    assert all(part in err for part in ("Device:", "loss", "queries/s"))
    author = next(iter(corpus)).author
    status, out, err = run_cli(f"recommend --model_dir=m --author={author} --text=hello --k=3 --json")
    assert [mj.Suggestion(**each) for each in json.loads(out)] == mj.load("m").recommend("hello", author, k=3)
    assert "Device:" in err
    assert mj.load("m").model.history.size == len(corpus)


@pytest.mark.parametrize("protocol", ["live", "paper"])
def test_evaluate(run_cli, corpus, protocol):
    command = f"evaluate --data=posts.parquet --model=frequency,recency --protocol={protocol}"
    assert json.loads(run_cli(f"{command} --json")[1]) == mj.evaluate(
        corpus, ["frequency", "recency"], protocol, quiet=True
    )
    assert f"{protocol} protocol" in run_cli(command)[1].lower()


def test_train_reports_the_paper_protocol_first(run_cli):
    _, out, _ = run_cli("train --data=posts.parquet --model=random --paper_report")
    rows = ["| frequency", "| recency", "| random"]
    assert re.findall(r"\w+ protocol|\| (?:frequency|recency|random)", out) == [
        "Paper protocol",
        *rows,
        "Live protocol",
        *rows,
    ]


def test_evaluate_prints_a_csv_table_and_writes_run_files(run_cli, tmp_path):
    flags = "--model=random,recency --protocol=paper --seeds=2 --baseline=recency --table=csv --rankings_directory=trec"
    row, _ = csv.DictReader(run_cli(f"evaluate --data=posts.parquet {flags}")[1].splitlines())
    assert (row["model"], row["baseline"], float(row["mrr_sd"]) > 0) == ("random", "recency", True)
    assert {path.name for path in (tmp_path / "trec").iterdir()} == {"qrels", "random.run", "recency.run", "seed-1"}


def test_inspect(run_cli, corpus):
    summary = json.loads(run_cli("inspect --data=posts.parquet --json")[1])
    assert (summary["posts"], summary["queries"]) == (1_500, sum(bool(each.mentions) for each in corpus))
    assert "1,500" in run_cli("inspect --data=posts.parquet")[1]


def test_examples_never_quote_a_private_post(run_cli, corpus):
    private_corpus = make_corpus(replace(each, private=True) for each in corpus)
    pq.write_table(private_corpus.posts, "private.parquet")
    outputs = [run_cli(f"train --data={name}.parquet --model=recency --out={name}")[1] for name in ("posts", "private")]
    assert [out.count("suggested:") for out in outputs] == [3, 0]


def test_explain(run_cli, corpus):
    last = list(corpus)[-1]
    run_cli("train --data=posts.parquet --out=m --quiet --epochs=1")
    command = f"recommend --model_dir=m --author={last.author} --text={last.text.split()[0]} --explain"
    explanation = json.loads(run_cli(f"{command} --json")[1])[0]["explanation"]
    assert all(part in run_cli(command)[1] for part in (*explanation["signals"], explanation["posts"][0]["text"][:40]))


def test_recommend_labels_only_the_synthetic_community(run_cli):
    mj.train(mj.read_corpus().take(range(50)), "frequency", "a", quiet=True)
    mj.train(make_corpus([make_post(0, "ann", "hello @bob")]), "frequency", "b", quiet=True)
    assert ["synthetic" in run_cli(f"recommend --model_dir={name} --author=ann")[2] for name in "ab"] == [True, False]


def test_handles_cannot_control_the_terminal(run_cli):
    mj.train(make_corpus([make_post(0, "ann", "", ["\x1b[2Jbob"])]), "frequency", "m", quiet=True)
    assert run_cli("recommend --model_dir=m --author=ann")[1].endswith("@[2Jbob\n")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("trian", "unknown command"),
        ("train --dims=3", "Did you mean: dim"),
        ("train --dim=big", "--dim=big"),
        ("train --model=au-hmnn --dim=0", "dim must be"),
        ("train posts.parquet", "unexpected argument"),
        ("train --data=missing.csv", "missing.csv: no such file"),
        ("train --data=posts.parquet --model=frequency --out=posts.parquet --quiet", "cannot write to"),
        ("evaluate --model=frequency,nope", "unknown model 'nope'"),
        ("evaluate --protocol=other", "live|paper"),
        ("recommend --author=ann", "--model_dir must be given"),
        ("recommend --model_dir=nowhere --author=ann", "no such directory"),
        ("recommend --model_dir=m --author=ann --time=noon", "cannot read the time"),
    ],
)
def test_an_invalid_command_gives_one_line(run_cli, line, cause):
    status, out, err = run_cli(line)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert cause in err


def test_help_does_not_load_the_numeric_libraries():
    code = "import sys; from mention_jax.cli.main import main; main(); assert not {'jax', 'numpy'} & set(sys.modules)"
    result = run_python(code, "train", "--help")
    assert (result.returncode, "--learning_rate" in result.stdout) == (0, True)


def test_version():
    result = run_python("from mention_jax.cli.main import main; main()", "--version")
    assert result.stdout == f"mention-jax {version('mention_jax')}\n"
