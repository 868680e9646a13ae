"""The labels of each reader are the mentions that the author chose, attributed to the right users."""

import pytest

from tests.data.export_builders import (
    get_post_tuples,
    make_bluesky_event,
    make_discord_log,
    make_discord_message,
    make_discord_user,
    make_mastodon_link,
    make_mastodon_status,
    make_slack_export,
    make_slack_message,
    make_tweet,
    make_twitter_archive,
    make_v2_tweet,
    read_files,
    to_json_lines,
)

REPLY_TO_9 = [{"type": "replied_to", "id": "9"}]


def get_mentions(corpus):
    return [post.mentions for post in corpus]


@pytest.mark.parametrize(
    "url", ["https://video.example/@bob", "video.example/@bob", "https://video.example/?user=@bob"]
)
def test_handle_in_url_is_not_a_mention(tmp_path, url):
    reply = {"type": "Reply", "reference": {"messageId": "9"}}
    exports = [
        make_discord_log(make_discord_message(0, url, [make_discord_user(2, "bob")], **reply)),
        [make_tweet(0, f"@bob see {url}", [("2", "bob")], in_reply_to_status_id_str="9")],
        [make_tweet(0, url, entities=None)],
        [make_mastodon_status(0, f"{make_mastodon_link('bob')} see {url}", ["bob"], in_reply_to_id="9")],
        [make_bluesky_event("a", f"{url}.example", [(-1, "did:plc:bob")])],
        {"user": {"id": "1", "nickname": "甲"}, "weibo": [{"id": "I", "content": url, "publish_time": "2024-01-13"}]},
    ]
    for export in exports:
        assert get_mentions(read_files(tmp_path, {"a.json": export})) == [[]]


@pytest.mark.parametrize("name", ["Deleted User", "Deleted User 9f8e7d6c", "deleted_user_9f8e7d6c5b4a"])
def test_discord_skips_deleted_accounts(tmp_path, name):
    deleted, active = make_discord_user(4, name), make_discord_user(5, "deleted_user_fan")
    messages = [
        make_discord_message(0, "bye", author=deleted),
        make_discord_message(1, f"@{name} @deleted_user_fan", [deleted, active]),
        make_discord_message(2, "<@4>"),
    ]
    assert get_mentions(read_files(tmp_path, {"a.json": make_discord_log(*messages)})) == [["deleted_user_fan"], []]


@pytest.mark.parametrize(
    ("text", "nicknames", "parent", "expected"),
    [
        ("@Sam @Sam lunch?", ("Sam", "Sam"), None, ["sam_a", "sam_b"]),
        ("@sam and @Sam", ("Sam", "sam"), None, ["sam_b", "sam_a"]),
        ("ask @Sam", ("Sam", "Sam"), "0", ["sam_b"]),
        ("ask @Sam", ("Sam", "Sam"), "99", []),
    ],
)
def test_discord_distinguishes_equal_nicknames(tmp_path, text, nicknames, parent, expected):
    users = [make_discord_user(2, "sam_a", nicknames[0]), make_discord_user(3, "sam_b", nicknames[1])]
    log = make_discord_log(
        make_discord_message(0, "hi", author=users[0]),
        make_discord_message(1, text, users, reference={"messageId": parent}),
    )
    assert get_mentions(read_files(tmp_path, {"a.json": log}))[1] == expected


def test_discord_empty_mention_list_means_no_mentions(tmp_path):
    log = make_discord_log(
        make_discord_message(0, "hi", author=make_discord_user(2, "bob", "Ops")),
        make_discord_message(1, "@Ops Crew look"),
    )
    assert get_post_tuples(read_files(tmp_path, {"a.json": log}))[1] == ("ann", "@Ops Crew look", [])


def test_slack_message_sent_through_an_app_belongs_to_its_user(tmp_path):
    messages = [
        make_slack_message(number, "<@U2>", user, bot_id="B1") for number, user in enumerate(("U1", "U3", "U9"))
    ]
    corpus = read_files(tmp_path, make_slack_export(*messages))
    assert (get_post_tuples(corpus), corpus.skipped) == ([("ann", "@bob", ["bob"])], {"bot": 2})


def test_mastodon_reply_prefix_may_follow_a_quote(tmp_path):
    quote = '<p class="quote-inline">RE: <a href="https://far.example/@cy/7">https://far.example/@cy/7</a></p>'
    content = f"{quote}<p>{make_mastodon_link('bob')} ask {make_mastodon_link('dee')}</p>"
    status = make_mastodon_status(1, "", ["bob", "dee", "cy@far.example"], in_reply_to_id="9") | {"content": content}
    assert get_mentions(read_files(tmp_path, {"a.json": [status]})) == [["dee"]]


@pytest.mark.parametrize(
    ("text", "byte_range", "expected"),
    [
        ("hi @Bob, see @cy.example", (3, 7), ["did:plc:bob"]),
        ("hi @Bob T, see @cy.example", (3, 9), ["did:plc:bob"]),
        ("hi @Bob.Thanks", (3, 7), ["did:plc:bob"]),
        ("hi Bob, see @cy.example", (3, 6), []),
        ("你好 @bob.example @cy.example", (7, 19), ["bob.example"]),
        ("你好 @bob.example @cy.example", (3, 15), ["bob.example"]),
        ("😀😀 @bob.example @cy.example", (5, 17), ["bob.example"]),
        ("hi @bob.example @cy.example", (4, 15), ["bob.example"]),
        ("hi @bob.example", (40, 52), ["bob.example"]),
    ],
)
def test_bluesky_facet_denotes_the_text_in_its_range(tmp_path, text, byte_range, expected):
    event = make_bluesky_event("a", text, [(byte_range[0], "did:plc:bob")])
    event["commit"]["record"]["facets"][0]["index"]["byteEnd"] = byte_range[1]
    assert get_mentions(read_files(tmp_path, {"a.jsonl": to_json_lines(event)})) == [expected]


@pytest.mark.parametrize(
    ("display_range", "replied_user", "expected"),
    [([0, 13], "1", ["bob", "cy"]), ([5, 13], "2", ["cy"]), ([0, 13], "2", []), (None, "2", [])],
)
def test_display_text_range_gives_the_reply_prefix(tmp_path, display_range, replied_user, expected):
    text, fields = "@bob @cy look", {"display_text_range": display_range}
    v1_reply = {"in_reply_to_status_id_str": "9", "in_reply_to_user_id_str": replied_user}
    v2_reply = {"referenced_tweets": REPLY_TO_9, "in_reply_to_user_id": replied_user}
    entities = {"mentions": [{"id": "2", "username": "bob"}, {"id": "3", "username": "cy"}]}
    for tweet in (
        make_tweet(0, text, [("2", "bob"), ("3", "cy")], **fields, **v1_reply),
        make_v2_tweet("0", text, entities=entities, **fields, **v2_reply),
    ):
        assert get_mentions(read_files(tmp_path, {"a.json": [tweet]})) == [expected]


def test_self_reply_in_archive_inherits_only_the_mentions_of_its_parent(tmp_path):
    reply = {"in_reply_to_status_id_str": "0", "in_reply_to_user_id_str": "1", "display_text_range": ["0", "13"]}
    tweets = [
        make_tweet(0, "hi @Bob", [("2", "bob")]),
        make_tweet(1, "@bob @cy look", [("2", "bob"), ("3", "cy")], **reply),
    ]
    assert get_mentions(read_files(tmp_path, make_twitter_archive(tweets))) == [["bob"], ["cy"]]


def test_twitter_v2_reads_post_field_names(tmp_path):
    def make_post(id, text, **fields):
        return {"id": id, "text": text, "author_id": "1", "created_at": f"2026-01-01T00:00:0{id}Z"} | fields

    posts = [
        make_post("1", "@bob yes", referenced_posts=REPLY_TO_9),
        make_post(
            "2",
            "@bob @cy a…",
            referenced_posts=REPLY_TO_9,
            display_text_range=[5, 11],
            note_post={"text": "@cy and @dee"},
        ),
        make_post("3", "tpyo", edit_history_post_ids=["3", "4"]),
        make_post("4", "typo", edit_history_post_ids=["3", "4"]),
        make_post("5", "hi", referenced_posts=[{"type": "retweeted", "id": "8"}]),
    ]
    corpus = read_files(tmp_path, {"a.json": {"data": posts}})
    assert [(post.id, post.reply_to, post.mentions) for post in corpus] == [
        ("1", "9", []),
        ("2", "9", ["cy", "dee"]),
        ("4", None, []),
    ]


def test_weibo_repost_without_source_user_excludes_the_reposted_text(tmp_path):
    entries = [
        {"id": f"I{number}", "content": f"转发理由:{reason}  \n转发内容: 和 @李四 吃饭", "publish_time": "2024-01-13"}
        for number, reason in enumerate(("同意", "转发微博"))
    ]
    corpus = read_files(tmp_path, {"1.json": {"user": {"id": "1", "nickname": "张三"}, "weibo": entries}})
    assert (get_post_tuples(corpus), corpus.skipped) == ([("张三", "同意", [])], {"repost": 1})
