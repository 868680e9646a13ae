"""Keys that users' files hold. Some derive from Python names, so a rename would change the format."""

import json
import sqlite3
from contextlib import closing
from dataclasses import fields

import numpy as np
import pyarrow as pa
import pytest

import mention_jax as mj
from mention_jax.data import spec, synthetic
from mention_jax.models.registry import MODELS, get_setting_fields
from mention_jax.persistence.journal import Journal
from mention_jax.server.overview import Overview
from mention_jax.training.driver import Position
from tests.support import ROOT, make_corpus, make_post

TOPIC_SETTINGS = "seed topics topic_steps"
SETTINGS = {
    "live-hmnn": "seed dim hops without pretrained learning_rate l2 batch_size epochs max_steps",
    "au-hmnn u-hmnn u-mnn": "seed dim hops memory_posts post_words vocabulary loss learn_ws learning_rate dropout l2 "
    "batch_size list_size epochs max_steps patience memories pin_memories half_life negative_users l2_rows retrieved",
    "cmpmf tr-cmpmf ua-cmpmf ps-cmpmf ss-cmpmf pmf": f"{TOPIC_SETTINGS} alpha beta gamma l2 factors iterations "
    "user_clusters message_clusters context negatives learning_rate max_steps optimizer user_topics affinity",
    "pmpr": f"{TOPIC_SETTINGS} learning_rate epochs max_steps",
    "car a-uuttm": TOPIC_SETTINGS,
    "frequency random recency": "seed",
}


def test_model_names_and_their_settings():
    expected = {model: names.split() for models, names in SETTINGS.items() for model in models.split()}
    assert {model: list(get_setting_fields([model])) for model in MODELS} == expected


def test_the_files_of_a_model_directory(tmp_path):
    (tmp_path / "users.csv").write_text("handle,name,followers\nann,Ann Lee,3\n")
    (tmp_path / "posts.csv").write_text("author,time,text\nann,2024-01-01,hi @bob\n")
    mj.train(mj.read_corpus(tmp_path / "posts.csv", users=tmp_path / "users.csv"), "frequency", tmp_path, quiet=True)
    manifest = json.loads((tmp_path / "model.json").read_text())
    state_directory = tmp_path / manifest["revision"]
    assert " ".join(manifest) == "format version model settings revision save_id journal checksums stamps"
    assert " ".join(manifest["checksums"]) == (
        "authors.npy base_rows.npy channels.npy counters.npy digests.npy id_keys.npy lists.npy mention_offsets.npy "
        "mentions.npy names.json ordinals.npy posts.arrow scopes.npy times.npy totals.npy weights.npz word_offsets.npy "
        "words.npy"
    )
    assert json.loads((state_directory / "names.json").read_text()) == {
        "users": ["", "ann", "bob"],
        "channels": [""],
        "words": ["", "hi"],
        "profiles": {"ann": {"name": "Ann Lee", "counts": {"followers": 3}}},
        "memberships": {},
        "is_complete": False,
    }
    column_names = pa.ipc.open_file(state_directory / "posts.arrow").schema.names
    assert " ".join(column_names) == "id text reply_to"


def test_a_new_live_hmnn_has_the_weights_of_the_stored_sample():
    corpus = make_corpus([make_post(index, "ann", "hi @bob") for index in range(3)])
    sample = mj.load(ROOT / "tests/stored/format-2/live-hmnn").model
    weights = mj.train(
        corpus, quiet=True, dim=sample.settings.dim, hops=sample.settings.hops, max_steps=1
    ).model.weights
    assert {"seen_rows", "user_vectors", "calibration", "base", "signals.kernel", "words.facts.bias"} < set(weights)
    assert set(weights) == set(sample.weights)
    assert all(np.shape(weights[name]) == sample.weights[name].shape for name in weights if "." in name)


def test_the_tables_of_a_journal(tmp_path):
    with closing(Journal(tmp_path / "journal", creates=True)) as journal:
        journal.upgrade(lambda: None)
    query = "SELECT m.name, group_concat(c.name, ' ') FROM sqlite_master m, pragma_table_info(m.name) c GROUP BY 1"
    with closing(sqlite3.connect(tmp_path / "journal")) as database:
        assert dict(database.execute(query)) == {
            "changes": "sequence kind key value",
            "status": "id compacted_sequence",
        }


@pytest.mark.parametrize(
    ("record_type", "expected"),
    [
        (Position, "epoch step total_steps best_score stale_epochs"),
        (mj.Post, "id author time text mentions channel reply_to private"),
        (mj.Draft, "text author channel reply_to time prefix candidates exclude"),
        (mj.User, "handle name aliases is_bot is_active"),
        (mj.Suggestion, "user score explanation name"),
        (mj.Explanation, "signals posts reasons"),
        (mj.AttendedPost, "id author time text attention words"),
        (Overview, "model explains gives_probabilities authors channels synthetic examples newest_post_time"),
    ],
)
def test_the_keys_of_checkpoints_and_of_json(record_type, expected):
    assert " ".join(field.name for field in fields(record_type)) == expected


def test_the_keys_of_specs():
    assert " ".join(spec.Spec.__annotations__) == (
        "path repository files exclude format header columns bots only_authors private shared public_channels "
        "reference commit sample min_mentions sha256"
    )
    assert " ".join(synthetic.Spec.__annotations__) == (
        "posts users seed askers mention_rate mentions_per_query ties topics vocabulary channels days min_words "
        "max_words topic_words common_words teams"
    )
