"""Invariants of every reader: no label leakage, no secrets, and no exception other than MentionError."""

import html
import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

import mention_jax as mj
from experiments.reader_speed import WRITERS
from mention_jax.text.redaction import redact_strings
from mention_jax.text.tokens import tokenize
from tests.data.export_builders import (
    create_repository,
    make_bluesky_event,
    make_discord_log,
    make_discord_message,
    make_discord_user,
    make_mastodon_link,
    make_mastodon_status,
    make_slack_export,
    make_slack_message,
    make_tweet,
    read_files,
    write_files,
    write_zip,
)
from tests.support import generate_corpus, get_handles, make_post

TARGET_NAME = "zq9answer"
TEXTS = st.text(st.characters(exclude_categories=["Cs"], exclude_characters="`"), max_size=12)


def escape_html(text):
    return html.escape(text, quote=False)


# Each builds the files of one post by ann, with one mention between the texts `before` and `after`.
EXPORT_FACTORIES = {
    "twitter": lambda before, after: {
        "a.json": [make_tweet(0, f"x{escape_html(before)} @{TARGET_NAME} {escape_html(after)}", [("2", TARGET_NAME)])]
    },
    "slack": lambda before, after: (
        make_slack_export(make_slack_message(0, f"{escape_html(before)}<@U7>{escape_html(after)}"))
        | {"org_users.json": [{"id": "U7", "name": f"{TARGET_NAME} (away)"}]}
    ),
    "discord": lambda before, after: {
        "a.json": make_discord_log(
            make_discord_message(
                0,
                f"{before} @Dr. {TARGET_NAME}! {after}",
                [make_discord_user(2, "d.r", f"Dr. {TARGET_NAME}!")],
            )
        )
    },
    "mastodon": lambda before, after: {
        "a.json": make_mastodon_status(
            0,
            f"{escape_html(before)} {make_mastodon_link(f'bob@{TARGET_NAME}.org')} {escape_html(after)}",
            [f"bob@{TARGET_NAME}.org"],
        )
    },
    "bluesky": lambda before, after: {
        "a.json": make_bluesky_event(
            "a", f"{before} @{TARGET_NAME}.org {after}", [(len(before.encode()) + 1, "did:plc:b")]
        )
    },
}


@pytest.mark.parametrize("platform", EXPORT_FACTORIES)
@given(before=TEXTS, after=TEXTS)
def test_mention_is_parsed_and_absent_from_tokens(tmp_path_factory, platform, before, after):
    (post,) = read_files(tmp_path_factory.mktemp(platform), EXPORT_FACTORIES[platform](before, after))
    assert len(post.mentions) == 1
    assert f"@{post.mentions[0]}" in post.text
    assert not any(TARGET_NAME in token for token in tokenize(post.text, post.mentions))


@pytest.fixture(scope="module")
def written_exports(tmp_path_factory):
    """Return synthetic posts and, for each format, a directory that contains them."""
    posts, directories = list(generate_corpus(posts=40, users=6, days=2, channels=1)), {}
    for name, write_export in WRITERS.items():
        write_export(posts, directories.setdefault(name, tmp_path_factory.mktemp(name)))
    return posts, directories


@pytest.mark.parametrize("name", WRITERS)
def test_synthetic_posts_round_trip_through_each_format(written_exports, name):
    def extract_digits(handles):  # formats alter a handle, but all preserve its digits
        return ["".join(filter(str.isdigit, handle)) for handle in handles]

    posts, directories = written_exports
    corpus = mj.read_corpus(directories[name])
    assert sorted(extract_digits(post.mentions) for post in corpus) == sorted(
        extract_digits(post.mentions) for post in posts
    )
    assert abs(next(iter(corpus)).time - posts[0].time).total_seconds() < 60 + 8 * 3_600 * (name in ("weibo", "aminer"))


@pytest.mark.parametrize("name", [name for name in WRITERS if name != "git"])
@given(data=st.data())
def test_corrupt_file_yields_valid_posts_or_mention_error(tmp_path_factory, written_exports, name, data):
    directory = written_exports[1][name]
    files = {str(path.relative_to(directory)): path.read_bytes() for path in sorted(directory.rglob("*.*"))}
    corrupted_name = data.draw(st.sampled_from(sorted(files)))
    start = data.draw(st.integers(0, len(files[corrupted_name])))
    patch = data.draw(st.binary(max_size=3) | st.sampled_from([b'":null,"', b'":[],"', b'"', b"\n", b"9" * 30]))
    files[corrupted_name] = (
        files[corrupted_name][:start]
        + patch
        + files[corrupted_name][start + data.draw(st.sampled_from([0, 4, 10**6])) :]
    )
    with suppress(mj.MentionError):
        posts = list(read_files(tmp_path_factory.mktemp(name), files))
        assert len({post.id for post in posts}) == len(posts)
        assert all(post.author not in post.mentions for post in posts)


SECRETS = [
    "jo.sé+x@mail.example.org",
    "xox" + "p-1234567890-abcdefghij",
    "gh" + "p_" + "a1" * 18,
    "AK" + "IA" + "B" * 16,
    "ey" + "JhbGciOiJIUzI1.eyJzdWIiOiIx.c2lnbg",
    "-----BEGIN RSA PRIVATE" + " KEY-----\nMIIE\n-----END RSA PRIVATE KEY-----",
]


@pytest.mark.parametrize("secret", SECRETS)
def test_secrets_are_fully_redacted(secret):
    assert redact_strings([f"联系{secret}, ok"])[0] in ("联系[email], ok", "联系[token], ok")


def test_only_secrets_are_redacted():
    unchanged = ["lodash@4.17.21", ".@john.doe", "sk-am62-board-with-a-long-name", "https://x.example/a?page=1234567"]
    assert redact_strings(unchanged) == unchanged
    links = ["https://me:pw@x.example/a?sig=abcdefgh&b=1", "https://hooks.slack.com/services/T0/B0/abcdef"]
    assert redact_strings(links) == [
        "https://[token]@x.example/a?sig=[token]&b=1",
        "https://hooks.slack.com/services/[token]",
    ]


def test_model_directory_contains_no_secrets(tmp_path):
    address, token = SECRETS[:2]
    text = f"<@W4> <mailto:{address}|{address}> @{address} <https://files.slack.com/a?t={token}|log>"
    files = make_slack_export(make_slack_message(0, text)) | {
        "channels.json": [{"name": "dev"}, {"name": address}],
        f"{address}/2024-01-13.json": [make_slack_message(1, "hi")],
    }
    table = write_files(tmp_path, {"a.jsonl": json.dumps({"author": "ann", "time": 1e9, "text": f"{address} {token}"})})
    commits = create_repository(
        tmp_path / "git", [(f"{address} <{address}>", f"ask {address}\n\nCc: Al B <{address}>")]
    )
    corpus = mj.read_corpus([write_zip(tmp_path / "a.zip", files), table / "a.jsonl", commits])
    mj.train(corpus, "frequency", tmp_path / "model", quiet=True)
    history = mj.load(tmp_path / "model").model.history
    stored = str([history.base.raw_columns.to_pylist(), next(tmp_path.glob("model/*/names.json")).read_text()])
    assert (len(corpus), corpus.redacted) == (4, 3)
    assert not any(part in stored for part in ("mail.example", "corp.example", "abcdefghij"))


def test_recommender_accepts_full_names_as_handles(tmp_path):
    message = "flash: fix\n\nReviewed-by: Bob O'Neil <b@b.example>\nCc: Cy D. Fox <c@c.example>"
    corpus = mj.read_corpus(create_repository(tmp_path, [("Ann Lee <a@a.example>", message)]))
    recommender = mj.train(corpus, "frequency", quiet=True)
    assert get_handles(recommender.recommend("flash: ask @bob o'neil or", "ann lee")) == ["Cy D. Fox"]
    recommender.observe(make_post(10**6, "Dee", "thanks @Cy D. Fox again"))
    assert get_handles(recommender.recommend("", "Dee", k=1)) == ["Cy D. Fox"]
