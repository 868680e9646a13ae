"""Reading in chunks gives the same corpus as reading in memory."""

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

import mention_jax as mj
from mention_jax.data import content_ids, duplicates, large_tables, synthetic
from mention_jax.data.summary import summarize_corpus
from mention_jax.data.tables import delimited, files, posts, staging
from mention_jax.runtime import mapped_tables
from tests.support import generate_corpus


def lower_memory_limits(monkeypatch):
    monkeypatch.setattr(mapped_tables, "MAX_RESIDENT_BYTES", 20_000)
    monkeypatch.setattr(delimited, "_BLOCK_BYTES", 9_000)
    monkeypatch.setattr(posts, "_TIME_CHUNK_ROWS", 200)
    monkeypatch.setattr(posts, "_TIME_SAMPLE_ROWS", 20)
    monkeypatch.setattr(staging, "_MIN_REDACTION_ROWS", 200)
    for module in (content_ids, duplicates, files, large_tables):
        monkeypatch.setattr(module, "BATCH_ROWS", 170)


@pytest.mark.parametrize("dropped_columns", [[], ["id"], ["mentions"]])
@pytest.mark.parametrize("is_shuffled", [False, True])
def test_spilled_corpus_equals_resident_corpus(tmp_path, monkeypatch, dropped_columns, is_shuffled):
    table = generate_corpus().posts.drop_columns(dropped_columns)
    records = table.take(np.random.default_rng(0).integers(1_500, size=2_000) if is_shuffled else np.arange(1_500))
    records = records.to_pylist()
    records += [records[-1] | {"author": None}, records[-1] | {"id": "x", "text": "write to ann@example.org"}]
    pq.write_table(pa.Table.from_pylist(records[:700], table.schema), tmp_path / "a.parquet")
    pq.write_table(pa.Table.from_pylist(records[700:], table.schema), tmp_path / "b.parquet")
    spec = tmp_path / "spec.toml"
    spec.write_text(f"[corpus]\npath = '.'\nonly_authors = true\nbots = ['{records[0]['author']}']")
    expected = mj.read_corpus(spec)
    lower_memory_limits(monkeypatch)
    corpus = mj.read_corpus(spec)
    assert corpus.posts == expected.posts
    assert summarize_corpus(corpus) == summarize_corpus(expected)
    assert corpus.take([900, 3, 3, 400]).posts == expected.posts.take([3, 400, 900])
    assert len(corpus.take([])) == 0


def test_spilled_corpus_is_not_held_in_memory(tmp_path, monkeypatch):
    table = generate_corpus().posts
    pq.write_table(table, tmp_path / "posts.parquet")
    lower_memory_limits(monkeypatch)
    allocated_bytes = pa.total_allocated_bytes()
    corpus = mj.read_corpus(tmp_path / "posts.parquet")
    assert pa.total_allocated_bytes() - allocated_bytes < table.nbytes / 5
    assert corpus.posts == table == generate_corpus().posts


def test_day_order_applies_to_all_chunks(tmp_path, monkeypatch):
    times = ["01/02/2024"] * 500 + ["13/02/2024"] * 100
    pa.csv.write_csv(pa.table({"author": ["ann"] * 600, "time": times, "text": ["hi"] * 600}), tmp_path / "a.csv")
    lower_memory_limits(monkeypatch)
    assert {post.time.month for post in mj.read_corpus(tmp_path / "a.csv")} == {2}


def test_hash_collision_does_not_drop_a_post(tmp_path, monkeypatch):
    pq.write_table(generate_corpus().posts, tmp_path / "posts.parquet")
    hash_strings = duplicates._hash_strings
    monkeypatch.setattr(duplicates, "_hash_strings", lambda ids, seed: hash_strings(ids, seed) >> 60 * (seed == 0))
    assert len(mj.read_corpus(tmp_path / "posts.parquet")) == 1_500


def test_synthetic_chunks_concatenate_to_posts(monkeypatch):
    monkeypatch.setattr(synthetic.generator, "_CHUNK_POSTS", 1_000)
    spec = synthetic.Spec(2_500, 50)
    assert pa.concat_tables(synthetic.generate_chunks(spec)) == synthetic.generate_posts(spec)
