import json
from datetime import UTC, datetime

import pytest

import mention_jax as mj
from mention_jax.data.platforms.twitter_text import find_mention_spans
from tests.data.export_builders import (
    TIME,
    format_archive_script,
    get_post_tuples,
    make_bluesky_event,
    make_discord_log,
    make_discord_message,
    make_discord_user,
    make_github_comment,
    make_mastodon_link,
    make_mastodon_status,
    make_slack_export,
    make_slack_message,
    make_tweet,
    make_v2_tweet,
    read_files,
    to_json_lines,
    write_files,
)

EXPECTED_TIME = datetime(2024, 1, 13, 9, 30, tzinfo=UTC)
BOB = make_discord_user(2, "bob", "Bobby Tables")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("@ann, .@bob_1 and ＠cy", ["ann", "bob_1", "cy"]),
        ("の@annに RT@bob rt:@cy art@dee", ["ann", "bob", "cy"]),
        ("@annì @_@ ann@example.org @ann@example.org @http://x.org f*@k", []),
        ("@ann/friends @bob/@cy @dee.", ["bob", "cy", "dee"]),
    ],
)
def test_plain_text_mentions_follow_twitter_text_rules(text, expected):
    assert [text[start + 1 : end] for start, end, _ in find_mention_spans(text)] == expected


def test_read_twitter_v1(tmp_path):
    extended_tweet = {"full_text": "@bob 😀 &amp; @CY", "display_text_range": [5, 16]}
    extended_tweet["entities"] = make_tweet(0, "", [("2", "bob"), ("3", "cy")])["entities"]
    records = [
        make_tweet(0, "@bob 😀…", [("2", "bob")], extended_tweet=extended_tweet, in_reply_to_status_id_str="9"),
        make_tweet(1, "RT @bob: hi @cy", [("2", "bob")], retweeted_status={}),
        make_tweet(2, "@bob hello", [("2", "bob")], user=("1", "ann_new")),
        make_tweet(3, "oops", user=("5", "eve")),
        {"delete": {"status": {"id_str": "3"}}},
        make_tweet(4, "x") | {"user": {"id_str": "8", "screen_name": "shy", "protected": True}},
        make_tweet(5, "x", created_at="yesterday"),
    ]
    corpus = read_files(tmp_path, {"t.json": to_json_lines(*records) + '{"id_str": "6", "cre'})
    assert get_post_tuples(corpus) == [("ann_new", "@bob 😀 & @cy", ["cy"]), ("ann_new", "@bob hello", ["bob"])]
    assert [(post.id, post.reply_to, post.time.second) for post in corpus] == [("0", "9", 0), ("2", None, 2)]
    reasons = ("repost", "deleted", "not a post", "private", "record of another shape")
    assert corpus.skipped == dict.fromkeys((*reasons, "line that is cut off or damaged"), 1)
    assert corpus.skipped_mentions == {"reply prefix": 1}
    assert (corpus.profiles["ann_new"].name, corpus.profiles["ann_new"].counts) == ("Ann_New", {"followers": 7})


def test_users_with_same_handle_remain_distinct(tmp_path):
    records = [
        make_tweet(0, "a", user=("1", "ann")),
        make_tweet(1, "b", user=("2", "Ann")),
        make_tweet(2, "@ann", [("2", "Ann")]),
    ]
    records[2]["user"] = {"id_str": "3", "screen_name": "ann-2"}
    corpus = read_files(tmp_path, {"t.jsonl": to_json_lines(*records)})
    assert get_post_tuples(corpus) == [("ann-3", "a", []), ("Ann", "b", []), ("ann-2", "@Ann", ["Ann"])]


def test_read_twitter_v2(tmp_path):
    users = [{"id": "1", "username": "ann"}, {"id": "2", "username": "Bob", "public_metrics": {"tweet_count": 3}}]
    reply = make_v2_tweet(
        "1", "@cy @dee ask @BOB", "cy", "dee", "bob", referenced_tweets=[{"type": "replied_to", "id": "0"}]
    )
    records = [
        {"data": [reply, make_v2_tweet("2", "frist", edit_history_tweet_ids=["2"])], "includes": {"users": users}},
        {"data": make_v2_tweet("3", "RT", referenced_tweets=[{"type": "retweeted"}])},
        make_v2_tweet(
            "4", "fir…", edit_history_tweet_ids=["2", "4"], author=users[1], note_tweet={"text": "first @ann"}
        ),
        {"data": [{"id": "7", "username": "a user, not a tweet"}]},
    ]
    corpus = read_files(tmp_path, {"t.jsonl": to_json_lines(*records)})
    assert get_post_tuples(corpus) == [("ann", "@cy @dee ask @Bob", ["Bob"]), ("Bob", "first @ann", ["ann"])]
    assert corpus.skipped == {"repost": 1, "replaced by an edit": 1, "not a post": 1}
    assert corpus.profiles["Bob"].counts == {"posts": 3}


def test_read_twitter_archive(tmp_path):
    reply = {"in_reply_to_status_id_str": "9", "display_text_range": ["0", "20"]}
    start = "a thought so long that it"
    tweets = [
        make_tweet(0, "@bob see @cy @dee", [("2", "bob"), ("-1", "cy"), ("-1", "dee")], **reply),
        make_tweet(1, "RT @bob: hi", [("2", "bob")]),
        make_tweet(2, f"{start}… https://t.co/x"),
    ]
    note = {"createdAt": "2024-01-13T09:30:02.000Z", "core": {"text": f"{start} ends with @eve & me"}}
    files = {
        "data/tweets.js": format_archive_script("tweets", [{"tweet": record} for record in tweets[:2]]),
        "data/tweets-part1.js": format_archive_script("tweets", tweets[2:]),
        "data/note-tweet.js": format_archive_script("note_tweet", [{"noteTweet": note}]),
        "data/direct-messages.js": format_archive_script("direct_messages", [{"tweet": make_tweet(3, "secret")}]),
    }
    with pytest.raises(mj.MentionError, match=r"account\.js, which identifies the author, is missing"):
        read_files(tmp_path, files)
    account = format_archive_script(
        "account", [{"account": {"accountId": "1", "username": "me", "email": "me@example.org"}}]
    )
    corpus = read_files(tmp_path, {"data/account.js": account})
    assert get_post_tuples(corpus) == [
        ("me", "@bob see @cy @dee", ["cy", "dee"]),
        ("me", note["core"]["text"], ["eve"]),
    ]
    assert corpus.unread_files == [str(tmp_path / "data/direct-messages.js")]


def test_read_twitter_table(tmp_path):
    rows = "time,text\n2024-01-01,@bob thanks &amp; @cy.Great\n2024-01-02,RT @bob: hi\n"
    corpus = read_files(tmp_path, {"ann.csv": rows}, format="twitter-table", columns={"author": "{file}"})
    assert get_post_tuples(corpus) == [("ann", "@bob thanks & @cy .Great", ["cy"])]


def test_read_slack(tmp_path):
    files = make_slack_export(
        make_slack_message(0, "<@U2>'s fix &lt;@U1&gt; <!here> <#C1|ops> <https://x.example|docs> <!subteam^S1|@devs>"),
        make_slack_message(1, "`<@U1>` <@U3> <@W4><@U9|old.name>", "U2", thread_ts="1705138200.000100"),
        make_slack_message(2, "<@U2> has joined the channel", "U2", subtype="channel_join"),
        make_slack_message(3, "<@U2> built", "U3"),
        make_slack_message(4, "<@U2> merged", None, subtype="bot_message"),
    )
    corpus = read_files(tmp_path, files)
    assert get_post_tuples(corpus) == [
        ("ann", "@bob's fix <@U1> @here #ops docs https://x.example @devs", ["bob"]),
        ("bob", "`@ann` @deploy @cy @old.name", ["cy", "old.name"]),
    ]
    first, second = corpus
    assert (first.id, first.channel, second.reply_to) == ("dev/1705138200.000100", "dev", first.id)
    assert first.time == EXPECTED_TIME.replace(microsecond=100)
    assert (corpus.skipped, corpus.skipped_mentions) == ({"notice": 1, "bot": 2}, {"in code or a quote": 1, "bot": 1})
    assert {handle: profile.name for handle, profile in corpus.profiles.items()} == {
        "deploy": "",
        "ann": "Ann Lee",
        "bob": "Bobby T",
        "cy": "[email]",
    }


def test_slack_treats_unlisted_conversations_as_private(tmp_path):
    messages = [make_slack_message(1, "between us, <@U2>")]
    files = make_slack_export(make_slack_message(0, "hi")) | {
        "layoffs/2024-01-13.json": messages,
        "D012345678/2024-01-13.json": messages,
    }
    corpus = read_files(tmp_path, files)
    assert (len(corpus), corpus.skipped) == (1, {"private": 2})
    assert [post.private for post in mj.read_corpus(tmp_path, private=True)] == [False, True, True]
    with pytest.raises(mj.MentionError, match="--private reads"):
        mj.read_corpus(tmp_path / "layoffs")
    assert get_post_tuples(mj.read_corpus(tmp_path / "dev/2024-01-13.json")) == [("ann", "hi", [])]


def test_read_discord(tmp_path):
    bot, reply = make_discord_user(3, "helper", bot=True), {"type": "Reply", "reference": {"messageId": "0"}}
    files = {
        "a.json": make_discord_log(
            make_discord_message(0, "@Bobby Tables and @helper, @everyone", [BOB, bot]),
            make_discord_message(1, "yes", [BOB], **reply),
            make_discord_message(2, "<@!2> <@&7> ```<@3>```", [BOB]),
            make_discord_message(3, "Joined the server.", type="GuildMemberJoin"),
            make_discord_message(4, "beep @ann", author=bot),
            make_discord_message(5, "hey @ann, not ann@ann.example", author=BOB) | {"mentions": None},
            make_discord_message(6, "gone", author=make_discord_user(4, "Deleted User")),
        ),
        "b.json": make_discord_log(make_discord_message(7, "elsewhere"), id="6"),
        "c.json": make_discord_log(make_discord_message(8, "secret"), id="7", type="GuildPrivateThread"),
    }
    corpus = read_files(tmp_path, files)
    assert get_post_tuples(corpus)[:4] == [
        ("ann", "@bob and @helper, @everyone", ["bob"]),
        ("ann", "yes", []),
        ("ann", "@bob  ```@helper```", ["bob"]),
        ("bob", "hey @ann, not [email]", ["ann"]),
    ]
    posts = list(corpus)
    assert (posts[0].time, posts[1].reply_to) == (EXPECTED_TIME.replace(microsecond=850_000), "0")
    assert [post.channel for post in posts[3:]] == ["dev", "dev-6"]
    assert corpus.skipped == dict.fromkeys(("notice", "bot", "deleted account", "private"), 1)
    assert (corpus.skipped_mentions["reply ping"], corpus.profiles["bob"].name) == (1, "Bobby Tables")


def test_read_mastodon_statuses(tmp_path):
    names = ["bob", "bob@far.example"]
    statuses = [
        make_mastodon_status(
            1, f"{make_mastodon_link(names[1])} &amp;<br>{make_mastodon_link(names[0])}", names, spoiler_text="cw"
        ),
        make_mastodon_status(
            2,
            f"{make_mastodon_link('bob')} ask {make_mastodon_link('cy@far.example')}",
            ["bob", "cy@far.example"],
            in_reply_to_id=1,
        ),
        make_mastodon_status(3, "", reblog={"id": "1"}),
        make_mastodon_status(4, "secret", visibility="direct"),
    ]
    corpus = read_files(tmp_path, {"home.json": statuses})
    assert get_post_tuples(corpus) == [
        ("ann", "cw\n@bob@far.example &\n@bob", names[::-1]),
        ("ann", "@bob ask @cy@far.example", ["cy@far.example"]),
    ]
    assert corpus.skipped == {"repost": 1, "private": 1}
    other = make_mastodon_status(5, "hi", account={"acct": "ann", "url": "https://far.example/@ann"})
    assert {post.author for post in read_files(tmp_path, {"far.json": other})} == {
        "ann@home.example",
        "ann@far.example",
    }


def test_read_mastodon_archive(tmp_path):
    actor, public = "https://home.example/users/17", ["https://www.w3.org/ns/activitystreams#Public"]
    tag = {"type": "Mention", "name": "@bob@far.example", "href": "https://far.example/users/9e65"}
    note = {
        "id": "https://home.example/1",
        "content": f"<p>hi {make_mastodon_link('bob@far.example')}</p>",
        "tag": [tag],
    }
    create = {"type": "Create", "actor": actor, "published": TIME, "to": public, "object": note}
    items = [create, create | {"type": "Announce", "object": "x"}, create | {"to": [], "object": note | {"id": "2"}}]
    owner = {"id": actor, "preferredUsername": "ann", "name": "Ann Lee"}
    corpus = read_files(tmp_path, {"outbox.json": {"orderedItems": items}, "actor.json": owner})
    assert get_post_tuples(corpus) == [("ann", "hi @bob@far.example", ["bob@far.example"])]
    assert (corpus.skipped, corpus.profiles["ann"].name) == ({"repost": 1, "private": 1}, "Ann Lee")
    assert len(read_files(tmp_path, {"same.json": make_mastodon_status(1, "hi")})) == 1


def test_read_bluesky(tmp_path):
    newer = make_bluesky_event("c", "mine", did="did:plc:bob", createdAt="2999-01-01T00:00:00Z")
    payload = newer["commit"] | {"did": "did:plc:bob", "time": "2024-01-13T09:32:00Z"}
    events = [
        make_bluesky_event("a", "😀 @no.example @bob.example", [(17, "did:plc:bob")]),
        make_bluesky_event("b", "hi", [(0, "did:plc:cy"), (0, "did:plc:dee")], reply={"parent": {"uri": "at://p"}}),
        {"$type": "message", "payload": payload},
        make_bluesky_event("d", "oops"),
        make_bluesky_event("d", "")
        | {"commit": {"operation": "delete", "collection": "app.bsky.feed.post", "rkey": "d"}},
        make_bluesky_event("e", "") | {"commit": {"collection": "app.bsky.feed.repost"}},
        {"did": "did:plc:ann", "time_us": 1_705_138_000_000_000, "identity": {"handle": "ann.example"}},
    ]
    corpus = read_files(tmp_path, {"stream.jsonl": to_json_lines(*events, events[0]) + "[" * 50_000})
    assert get_post_tuples(corpus) == [
        ("ann.example", "😀 @no.example @bob.example", ["bob.example"]),
        ("ann.example", "hi", []),
        ("bob.example", "mine", []),
    ]
    first, second, third = corpus
    assert (first.id, second.reply_to) == ("at://did:plc:ann/app.bsky.feed.post/a", "at://p")
    assert (first.time, third.time) == (EXPECTED_TIME, EXPECTED_TIME.replace(minute=32))
    reasons = ("deleted", "repost", "repeated id", "line that is cut off or damaged")
    assert corpus.skipped == dict.fromkeys(reasons, 1) | {"not a post": 2}


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("@bob, cc @cy-1. (@bob) @ann", ["bob", "cy-1"]),
        ("@org/team @types/node a@example.org @bob.js @all https://x.example/@bob [@bob](https://x.example)", []),
        ("`@bob` ``a ` @bob`` <!-- @bob --> <code>@bob</code> @cy", ["cy"]),
        ("```py\n@bob\n```\n@cy\n~~~\n@bob", ["cy"]),
        ("> @bob said\r\n\r\n@cy no\r\n\r\n    @bob\r\n", ["cy"]),
        ("it`s odd\n\n@cy\n\n- a\n\n    - @dee `x`", ["cy", "dee"]),
        ("@cy ok\n\nOn 1 May 2024, Bob\n<b@example.org> wrote:\n@bob", ["cy"]),
    ],
)
def test_parse_github_mentions(tmp_path, body, expected):
    assert next(iter(read_files(tmp_path, {"c.json": [make_github_comment(1, body)]}))).mentions == expected


def test_read_github(tmp_path):
    pull = {"issue_url": "", "pull_request_url": "https://api.github.com/repos/a/b/pulls/3"}
    items = [
        make_github_comment(1, None, issue_url="", url="https://api.github.com/repos/a/b/issues/3", title="It hangs"),
        make_github_comment(1, "@BOB @dependabot rebase"),
        make_github_comment(1, "nit", (2, "Bob"), in_reply_to_id=7, diff_hunk="@cy", **pull),
        make_github_comment(2, "@ann done", (3, "dependabot[bot]")),
        make_github_comment(3, "@ann", None),
    ]
    corpus = read_files(tmp_path, {"c.json": items})
    assert get_post_tuples(corpus) == [
        ("ann", "It hangs", []),
        ("ann", "@Bob @dependabot rebase", ["Bob"]),
        ("Bob", "nit", []),
    ]
    assert [(post.id, post.reply_to) for post in corpus] == [
        ("a/b#3", None),
        ("comment/1", None),
        ("review-comment/1", "review-comment/7"),
    ]
    assert ({post.channel for post in corpus}, corpus.skipped) == ({"a/b#3"}, {"bot": 1, "deleted account": 1})


@pytest.mark.parametrize(
    "serialize",
    [
        lambda first, second: json.dumps([first, second], indent=2),
        lambda first, second: json.dumps([first]) + json.dumps([second]),
        lambda first, second: "\ufeff" + json.dumps([[first], [second]]),
        lambda first, second: json.dumps(first, indent=2) + "\n" + json.dumps(second, indent=2),
        lambda first, second: to_json_lines(first, second).replace("\n", "\r\n\r\n"),
    ],
)
@pytest.mark.parametrize("name", ["comments.json", "comments.jsonl", "comments"])
def test_read_every_json_framing(tmp_path, serialize, name):
    write_files(
        tmp_path, {name: serialize(make_github_comment(1, "half \ud83d"), make_github_comment(2, "a\u2028@bob"))}
    )
    assert get_post_tuples(mj.read_corpus(tmp_path / name)) == [("ann", "half ?", []), ("ann", "a\u2028@bob", ["bob"])]


def test_read_weibo_crawler_files(tmp_path):
    header = "\ufeffid,bid,正文,日期,@用户\n"
    spider = [
        {"id": "Ia", "content": "问@张三你好，via@李四 a@example.org @张三丰 呢", "publish_time": "2024-01-13 17:31"},
        {
            "id": "Ib",
            "content": "转发理由:回复@张三:好 @王五\n原始用户: 甲\n转发内容: @乙",
            "publish_time": "2024-01-14",
        },
    ]
    row = '11\t,x,请@小-明看看 //@李四: @王五,2024-01-13 17:30,"小-明,李四,王五"\n'
    files = {
        "weibo/张三/1.csv": f"{header}{row}{header}{row}12\t,y,转发微博,2024-01-14,\n",
        "weibo/2.json": {"user": {"id": "2", "nickname": "小-明", "followers": 5}, "weibo": spider},
    }
    corpus = read_files(tmp_path, files)
    assert get_post_tuples(corpus) == [
        ("张三", "请@小-明 看看", ["小-明"]),
        ("小-明", "问@张三 你好，via @李四 [email] @张三丰 呢", ["张三", "李四", "张三丰"]),
        ("小-明", "好 @王五", ["王五"]),
    ]
    assert (next(iter(corpus)).id, next(iter(corpus)).time) == ("11", EXPECTED_TIME)
    assert (corpus.skipped, corpus.profiles["小-明"].counts) == ({"repeated id": 1, "repost": 1}, {"followers": 5})
    with pytest.raises(mj.MentionError, match=r"3\.csv: line 2: the row has 6 cells where the header has 5"):
        read_files(tmp_path, {"weibo/李四/3.csv": f"{header}13,z,hi,,2024-01-14,张三\n"})


def test_read_aminer(tmp_path):
    def format_profile(id, name):
        return f"{id}\n3\n1\nFalse\n40\n上海\n31\n20\n{name}\nf\n2010-01-01-00:00:00\n-1\n99\n\n\n"

    head = "100 1 2024-01-13-17:30:00 500\n"
    reposts = (
        "2\t2024-01-13-17:31:00\t101\n8 7\n@ 王五 张三\nretweet 赵六\nlink http://t.cn/x\n1 2024-01-13-17:32:00 102\n\n"
    )
    texts = {
        "userProfile/user_profile1.txt": "# field\n" * 14
        + "\n"
        + format_profile(1, "张三")
        + format_profile(2, "李四"),
        "weibocontents/WordTable.txt": "2\n7\t5\t你好\n8\t2\t世界\n",
        "weibocontents/Root_Content.txt": "100\n7\n@ 李四\n",
        "weibocontents/Retweet_Content.txt": f"{head}2\n{reposts}",
    }

    def encode_files(texts):
        return {name: text.replace("\n", "\r\n").encode("gbk") for name, text in texts.items()}

    corpus = read_files(tmp_path, encode_files(texts))
    assert get_post_tuples(corpus) == [("张三", "你好", ["李四"]), ("李四", "世界 你好", ["王五", "张三"])]
    assert [(post.time, post.reply_to) for post in corpus] == [
        (EXPECTED_TIME, None),
        (EXPECTED_TIME.replace(minute=31), "100"),
    ]
    assert corpus.profiles["张三"].counts == {"mutual": 3, "followers": 40, "friends": 20, "posts": 99}
    plain = {
        "root_content.txt": "100\n你好@李四啊\n",
        "repost1.txt": f"{head}1\n2 2024-01-13-17:31:00 101\n好 //@赵六:嗯\n",
    }
    assert get_post_tuples(read_files(tmp_path, encode_files(plain))) == [
        ("张三", "你好@李四 啊", ["李四"]),
        ("李四", "好", []),
    ]
    with pytest.raises(mj.MentionError, match=r"repost1\.txt: the file is truncated"):
        read_files(tmp_path, encode_files({"repost1.txt": f"{head}1\n"}))
