import json
import os
from dataclasses import replace
from datetime import UTC, datetime
from zlib import crc32

import numpy as np
import pytest

import mention_jax as mj
from mention_jax.persistence.manifest import FORMAT_VERSION
from mention_jax.server.export import export_posts
from tests.support import get_handles, make_corpus, make_post, run_python

CORPUS = make_corpus([make_post(0, "ann", "hi @bob")])


@pytest.fixture
def saved(tmp_path):
    return mj.train(CORPUS, "frequency", tmp_path, quiet=True)


def edit_manifest(directory, change):
    manifest = json.loads((directory / "model.json").read_text())
    change(manifest)
    (directory / "model.json").write_text(json.dumps(manifest))


def test_a_finished_model_is_replaced_only_on_request(saved, tmp_path):
    other = mj.train(CORPUS, "recency", quiet=True)
    for attempt in (lambda: mj.train(CORPUS, "recency", tmp_path), lambda: other.save(tmp_path)):
        with pytest.raises(mj.MentionError, match="already holds a model"):
            attempt()
    assert mj.load(tmp_path).model.name == "frequency"
    (tmp_path / "notes.txt").write_text("mine")
    other.save(tmp_path, overwrite=True)
    assert mj.load(tmp_path).model.name == "recency"
    assert (tmp_path / "notes.txt").read_text() == "mine"
    assert len(list(tmp_path.glob("state-*"))) == 1


def test_a_save_never_drops_posts_that_another_copy_saved(saved, tmp_path):
    copy = mj.load(tmp_path)
    copy.observe(make_post(1, "ann", "@cy"))
    copy.save(tmp_path)
    with pytest.raises(mj.MentionError, match="already holds a model"):
        saved.save(tmp_path)
    assert "cy" in get_handles(mj.load(tmp_path).recommend("", "ann"))


def test_a_failed_save_leaves_the_old_model(saved, tmp_path, monkeypatch):
    def raise_disk_full(*_, **__):
        raise OSError(28, "No space left on device")

    saved.observe(make_post(1, "ann", "@cy"))
    monkeypatch.setattr(np, "savez", raise_disk_full)
    with pytest.raises(mj.MentionError, match="No space left"):
        saved.save(tmp_path)
    assert get_handles(mj.load(tmp_path).recommend("", "ann")) == ["bob"]
    assert len(list(tmp_path.glob("state-*"))) == 1


@pytest.mark.parametrize("name", ["model.json", "posts.arrow", "names.json", "weights.npz", "words.npy", "lists.npy"])
def test_a_truncated_file_is_named(saved, tmp_path, name):
    file = next(tmp_path.rglob(name))
    file.write_bytes(file.read_bytes()[:-5])
    with pytest.raises(mj.MentionError, match=f"damaged.*{name}|{name} is damaged"):
        mj.load(tmp_path)


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"version": FORMAT_VERSION + 1}, "newer mention_jax"), ({"revision": "../x"}, "names no state")],
)
def test_an_invalid_manifest_is_refused(saved, tmp_path, change, cause):
    edit_manifest(tmp_path, lambda manifest: manifest.update(change))
    with pytest.raises(mj.MentionError, match=cause):
        mj.load(tmp_path)


def test_a_changed_byte_is_found_even_if_the_modification_time_is_restored(saved, tmp_path):
    path = next(tmp_path.rglob("times.npy"))
    status, content = path.stat(), path.read_bytes()
    path.write_bytes(content[:130] + b"x" + content[131:])
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    with pytest.raises(mj.MentionError, match=r"times\.npy does not match its checksum"):
        mj.load(tmp_path)


@pytest.mark.parametrize("value", [-1, 10**6])
@pytest.mark.parametrize("name", ["authors", "mentions", "words", "word_offsets", "base_rows", "lists", "counters"])
def test_an_index_out_of_range_is_refused_despite_a_valid_checksum(saved, tmp_path, name, value):
    path = next(tmp_path.rglob(f"{name}.npy"))
    np.save(path, np.full_like(np.load(path), value))
    edit_manifest(tmp_path, lambda manifest: manifest["checksums"].update({path.name: crc32(path.read_bytes())}))
    with pytest.raises(mj.MentionError, match="is damaged"):
        mj.load(tmp_path)


def test_more_posts_than_the_spare_capacity_change_no_file(saved, tmp_path):
    saved.observe_many(make_post(index, f"user{index}", f"word{index} @ann") for index in range(1, 700))
    assert (saved.model.history.size, mj.load(tmp_path).model.history.size) == (700, 1)
    assert get_handles(saved.recommend("", "user699", 1)) == ["ann"]


def test_only_the_owner_can_read_a_file_that_holds_posts(saved, tmp_path):
    saved.update_post(make_post(0, "ann", "edited"))
    saved.save(tmp_path)
    export_posts(tmp_path, None, tmp_path / "posts.parquet")
    paths = [path for path in tmp_path.rglob("*") if path.suffix != ".lock"]
    assert {"journal.sqlite", "posts.arrow", "posts.parquet"} < {path.name for path in paths}
    assert {path.stat().st_mode & 0o077 for path in paths} == {0}


def test_any_observed_id_survives_an_export(saved, tmp_path):
    post_ids = ["1e+5", "12.0", " a ", "NULL", r"\N", "1,234"]
    saved.observe_many(replace(make_post(1, "ann"), id=post_id) for post_id in post_ids)
    saved.save(tmp_path)
    export_posts(tmp_path, None, tmp_path / "posts.parquet")
    assert [post.id for post in mj.read_corpus(tmp_path / "posts.parquet")] == ["p0", *post_ids]


def test_a_failed_export_leaves_no_file(saved, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: os.write(-1, b""))
    with pytest.raises(mj.MentionError, match="cannot write to"):
        export_posts(tmp_path, None, tmp_path / "new/posts.parquet")
    assert not list((tmp_path / "new").iterdir())


def test_a_crash_at_any_step_of_a_compaction_loses_no_change(saved, tmp_path):
    """A forked child is killed at each flush, rename or deletion in turn."""
    code = """
import itertools, os, shutil, signal, sys
from pathlib import Path
import mention_jax as mj
from mention_jax.persistence.changes import plan_forgets, plan_observes
from mention_jax.server.replica import open_replica
from tests.support import get_posts, make_post

template = Path(sys.argv[1])
with open_replica(template, None, "float32") as replica:
    replica.write_changes(lambda history: plan_observes(history, [make_post(1, "cy", "kept"), make_post(2, "dee")]))
    replica.write_changes(lambda history: plan_forgets(history, ["p0"], ["dee"]))
    list(get_posts(replica.recommender))
for step in itertools.count():
    directory = shutil.copytree(template, template.with_name(f"{template.name}-{step}"))
    if not (child := os.fork()):
        calls = itertools.count()
        for name in ("fsync", "replace", "rmdir"):
            def call_or_die(*arguments, function=getattr(os, name), **options):
                if next(calls) == step:
                    os.kill(os.getpid(), signal.SIGKILL)
                return function(*arguments, **options)
            setattr(os, name, call_or_die)
        mj.load(directory).save(directory)
        os._exit(0)
    status = os.waitpid(child, 0)[1]
    assert list(get_posts(mj.load(directory))) == ["p1"]
    mj.load(directory).save(directory)
    assert len(list(directory.glob("state-*"))) == 1
    if status != signal.SIGKILL:
        sys.exit(print(step, status))
"""
    result = run_python(code, tmp_path)
    assert result.returncode == 0, result.stderr
    step_count, status = map(int, result.stdout.split())
    assert (step_count > 20, status) == (True, 0)


def test_loading_never_unpickles(saved, tmp_path):
    file = next(tmp_path.rglob("weights.npz"))
    np.savez(file, payload=np.array([datetime.now()], object))
    edit_manifest(tmp_path, lambda manifest: manifest["checksums"].update({file.name: crc32(file.read_bytes())}))
    with pytest.raises(mj.MentionError, match="allow_pickle=False"):
        mj.load(tmp_path)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda r: r.recommend(None, "ann"), "text must be a string; got None"),
        (lambda r: r.recommend("x" * 1_000_001, "ann"), "text must be a string of length <= 1000000"),
        (lambda r: r.recommend("", "ann", k=0), "k must be"),
        (lambda r: r.recommend("", "ann", time=datetime(2024, 1, 1)), "time zone"),
        (lambda r: r.recommend("", "ann", candidates="bob"), "candidates must be a list; got 'bob'"),
        (lambda r: r.recommend_many(["hello"]), "list of Draft"),
        (lambda r: r.save("model", overwrite="false"), "overwrite must be true or false"),
        (lambda r: r.save(None), "folder must be a string"),
        (lambda r: mj.load("x" * 300), "File name too long"),
        (lambda r: mj.load("a\0b"), "without a null character"),
        (lambda r: mj.train(CORPUS, out=5), "out must be a string"),
        (lambda r: mj.train(CORPUS, seed=10**400), "seed must be"),
        (lambda r: mj.evaluate(CORPUS, None), "models takes model names"),
        (lambda r: r.recommend("", "ann", explain="no"), "explain must be true or false"),
        (lambda r: r.update_post({"id": "1"}), "takes a Post"),
        (lambda r: r.observe(mj.Post("p", "ann", datetime.max.replace(tzinfo=UTC), "")), "years 2 to 9998"),
        (lambda r: r.observe_many([make_post(1, "ann"), make_post(2, "ann", "@" + "a" * 1_001)]), "length <= 1000"),
        (lambda r: r.forget(), "either post or user"),
        (lambda r: r.recommend("", "ann", explain=True), "frequency cannot explain"),
        (lambda r: r.observe({"id": "1"}), "takes a Post"),
        (lambda r: r.observe(make_post(1, " ")), "author must be a string that is not empty"),
        (lambda r: r.observe(make_post(1, "ann", "\ud83d")), "not valid Unicode"),
        (lambda r: mj.train(CORPUS, "au_hmnn"), "unknown model"),
        (lambda r: mj.train(CORPUS, "au-hmnn", dims=3), "unknown setting 'dims'"),
        (lambda r: mj.train(CORPUS, "au-hmnn", dropout=1), "dropout must be a number <= 0.95; got 1"),
        (lambda r: mj.train(make_corpus([make_post(0, "ann", "@ann")])), "no post mentions another user"),
    ],
)
def test_an_invalid_argument_is_named_and_changes_nothing(saved, tmp_path, call, cause):
    with pytest.raises(mj.MentionError, match=cause):
        call(saved)
    saved.save(tmp_path)
    assert mj.load(tmp_path).model.history.size == 1


def test_an_observed_address_or_token_is_not_saved(tmp_path):
    recommender = mj.train(CORPUS, "frequency", quiet=True)
    recommender.observe(make_post(1, "bob", "@cy@far.example mail dee@corp.example with xoxb-1234567890"))
    recommender.save(tmp_path)
    history = mj.load(tmp_path).model.history
    assert history.get_cell(1, "text") == "@cy@far.example mail [email] with [token]"
    assert not {"dee", "1234567890"} & set(history.words.names)
