import pytest

import mention_jax as mj
from tests.data.export_builders import create_repository, get_post_tuples, run_git, write_files

ANN, BOB = "Ann Lee <ann@a.example>", "Bob Möll <bob@b.example>"


def test_review_trailers_become_mentions_and_are_removed_from_text(tmp_path):
    message = (
        "mmc: fix a hang\n\nNote: it's @rare.\nreviewed-by: Bob Moll <bob@b.example> # v2\n\n"
        'CC: "Dee, Cy" <cy@c.example>,\n  Eve Fox <eve@e.example>\nCc: U-Boot <u-boot@lists.example.org>\n'
        f"Cc: nobody@n.example\nTested-by: booting it twice\nReported-by: Gil Ho <g@g.example>\nSigned-off-by: {ANN}"
    )
    corpus = mj.read_corpus(create_repository(tmp_path, [(BOB, "start"), (BOB, "more"), (ANN, message)]))
    assert get_post_tuples(corpus)[2] == (
        "Ann Lee",
        "mmc: fix a hang\n\nNote: it's @rare.",
        ["Bob Möll", "Dee, Cy", "Eve Fox"],
    )
    assert corpus.skipped_mentions == {"mailing list or nameless address": 3}
    assert [post.id for post in corpus] == run_git(tmp_path, "rev-list", "--reverse", "HEAD").stdout.split()


def test_identity_resolution_assigns_one_handle_per_user(tmp_path):
    authors = {
        ANN: "Ann Lee",
        "Ann Lee <lee@new.example>": "Ann Lee",
        "ann lee <ANN@a.example>": "Ann Lee",
        "Lee, Ann <ann@a.example>": "Ann Lee",
        "nick <old@a.example>": "Ann Lee",
        "Wei Li <noreply@x.example>": "Wei Li",
        "Wei Wang <noreply@x.example>": "Wei Wang",
        "root <root@one.example>": "root-2",
        "root <root@two.example>": "root",
        "cy@c.example <cy@c.example>": "cy",
    }
    commits = [(author, "x") for author in authors] + [
        (BOB, "y\n\nCc: old@a.example\nAcked-by: Wei Li <bob@b.example>")
    ]
    write_files(create_repository(tmp_path, commits), {".mailmap": f"{ANN} <old@a.example>\n"})
    *posts, last = mj.read_corpus(tmp_path)
    assert [post.author for post in posts] == list(authors.values())
    assert (last.author, last.mentions) == ("Bob Möll", ["Ann Lee", "Wei Li"])


def test_repository_config_cannot_run_programs(tmp_path, monkeypatch):
    directory = create_repository(tmp_path / "--output=x", [(ANN, f"x\n\nCc: {BOB}")])
    program = write_files(tmp_path, {"program": f"#!/bin/sh\ntouch {tmp_path}/ran\n"}) / "program"
    program.chmod(0o755)
    fetch_settings = {
        "core.repositoryFormatVersion": "1",
        "extensions.partialClone": "origin",
        "mailmap.blob": "1" * 40,
    }
    settings = dict.fromkeys(("core.fsmonitor", "core.pager", "core.sshCommand", "gpg.program"), str(program))
    settings |= {"remote.origin.url": f"ext::{program}", "protocol.ext.allow": "always", "log.showSignature": "true"}
    for name, value in (settings | fetch_settings).items():
        run_git(directory, "config", name, value)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GIT_DIR", str(tmp_path / "elsewhere"))
    assert get_post_tuples(mj.read_corpus("--output=x")) == [("Ann Lee", "x", ["Bob Möll"])]
    assert not (tmp_path / "ran").exists()


def test_non_repository_and_empty_repository_are_rejected(tmp_path):
    with pytest.raises(mj.MentionError, match="not the root directory of a git repository"):
        mj.read_corpus(tmp_path, format="git")
    with pytest.raises(mj.MentionError, match="has no commits"):
        mj.read_corpus(create_repository(tmp_path, []))


@pytest.mark.parametrize(
    ("contact", "expected"),
    [
        *((f"Cy Dee <{address}>", ["Cy Dee"]) for address in ("cy.dev@c.example", "cy-dev@c.example", "cy@list.ru")),
        ("Cy <cy.list@c.example>", ["Cy"]),
        ("Cy Talbot <talbot@c.example>", ["Cy Talbot"]),
        ("Cy Le Bot <cy@c.example>", ["Cy Le Bot"]),
        ("Cy Dee (Acme) <cy@c.example> (maintainer), Eve Fox <e@e.example> [v2]", ["Cy Dee", "Eve Fox"]),
        ("Widget Developers <widget-dev@c.example>", []),
        ("WIDGET <widget-devel@c.example>", []),
        ("linter[bot] <1+linter[bot]@users.noreply.github.com>", []),
        ("kernel test robot <robot@c.example>", []),
        ("Release Bot <release@c.example>", []),
    ],
)
def test_only_people_become_mentions(tmp_path, contact, expected):
    (post,) = mj.read_corpus(create_repository(tmp_path, [(ANN, f"x\n\nCc: {contact}")]))
    assert post.mentions == expected


def test_mailmap_entries_keep_parentheses(tmp_path):
    mailmap = (
        "Cy Dee <cy@c.example> cd (laptop) <shared@c.example>\n"
        "Wei Li (Acme) <wei@acme.example>\nWei Li (Initech) <wei@initech.example>\n"
    )
    contacts = ["cd (laptop) <shared@c.example>", "Wei Li (Acme) <wei@acme.example>", "Wei Li <wei@initech.example>"]
    message = "x\n" + "".join(f"\nAcked-by: {contact}" for contact in contacts)
    create_repository(tmp_path, [*((contact, "x") for contact in contacts), (ANN, message)])
    *posts, last = mj.read_corpus(write_files(tmp_path, {".mailmap": mailmap}))
    assert [post.author for post in posts] == last.mentions == ["Cy Dee", "Wei Li (Acme)", "Wei Li (Initech)"]


def commit_files(directory, message, author_time, commit_time):
    run_git(directory, "add", ".")
    flags = ["--allow-empty", f"--author={BOB}", f"--date={author_time} +0000", f"--message={message}"]
    committer = {"GIT_COMMITTER_NAME": "c", "GIT_COMMITTER_EMAIL": "c@example.org"}
    run_git(directory, "commit", *flags, GIT_COMMITTER_DATE=f"{commit_time} +0000", **committer)


def test_commit_date_orders_rebased_patch(tmp_path):
    commit_files(create_repository(tmp_path, []), "first", 1_700_000_000, 1_700_000_000)
    commit_files(tmp_path, "rebased", 1_600_000_000, 1_700_000_060)
    assert [(post.text, post.time.timestamp()) for post in mj.read_corpus(tmp_path)] == [
        ("first", 1_700_000_000),
        ("rebased", 1_700_000_060),
    ]


@pytest.mark.parametrize("clone_flag", ["--bare", "--no-checkout"])
@pytest.mark.parametrize("object_filter", ["blob:none", "tree:0"])
def test_partial_clone_never_ignores_mailmap(tmp_path, clone_flag, object_filter):
    origin = write_files(create_repository(tmp_path / "origin", []), {".mailmap": "Rob Ray <bob@b.example>\n"})
    commit_files(origin, "x", 1_700_000_000, 1_700_000_000)
    run_git(origin, "config", "uploadpack.allowFilter", "true")
    run_git(tmp_path, "clone", clone_flag, f"--filter={object_filter}", origin.as_uri(), "clone")
    with pytest.raises(mj.MentionError, match=r"partial clone.*git show HEAD:\.mailmap"):
        mj.read_corpus(tmp_path / "clone")
    run_git(tmp_path / "clone", "show", "HEAD:.mailmap")
    assert [post.author for post in mj.read_corpus(tmp_path / "clone")] == ["Rob Ray"]
