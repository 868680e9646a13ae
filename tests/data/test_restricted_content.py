"""No reader returns a restricted record as a public post, or under the channel name of another conversation."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mention_jax as mj
from mention_jax.data.corpus import SCHEMA
from mention_jax.data.directory import Directory, Membership
from mention_jax.data.platforms.channels import separate_private_channels
from tests.data.export_builders import (
    TIME,
    format_archive_script,
    make_bluesky_event,
    make_discord_log,
    make_discord_message,
    make_discord_user,
    make_mastodon_status,
    make_slack_export,
    make_slack_message,
    make_tweet,
    make_twitter_archive,
    make_v2_tweet,
    read_files,
    read_with_public_channels,
    to_json_lines,
)

PUBLIC, RESTRICTED = "public text", "restricted text"
QUICK = settings(max_examples=25)
CHANNEL_NAMES = st.sampled_from(["dev", "dev-2", "dev-102", "ops", "a@corp.example", "b@corp.example"])


def draw_restrictions(draw, *kinds):
    """Return (number, restriction, text) triples in any order. At least one has no restriction."""
    restrictions = draw(st.permutations([None, *draw(st.lists(st.sampled_from([None, *kinds]), max_size=5))]))
    return [(number, kind, RESTRICTED if kind else PUBLIC) for number, kind in enumerate(restrictions, 1)]


def split_into_files(draw, records):
    """Return `records` shuffled, with one JSON Lines file for each."""
    return {f"{index:02}.jsonl": to_json_lines(record) for index, record in enumerate(draw(st.permutations(records)))}


@st.composite
def generate_twitter_v1(draw):
    records = []
    for number, kind, text in draw_restrictions(draw, "flag", "other tweet", "retweet", "event", "suspend", "circle"):
        user = {"id_str": str(number), "screen_name": f"user{number}"}
        protected = {"user": user | {"protected": True}}
        records.append(make_tweet(number, text) | (protected if kind == "flag" else {"user": user}))
        if kind == "circle":
            records[-1]["limited_actions"] = "limit_trusted_friends_tweet"
        elif kind in ("other tweet", "retweet"):
            records.append(make_tweet(number + 20, "RT @bob: hi" if kind == "retweet" else text) | protected)
        elif kind in ("event", "suspend"):
            records.append({"user_protect" if kind == "event" else "user_suspend": {"id": number}})
    return split_into_files(draw, records)


@st.composite
def generate_twitter_v2(draw):
    records = []
    for number, kind, text in draw_restrictions(draw, "flattened", "includes", "other page", "event", "delete"):
        user = {"id": str(number), "username": f"user{number}", "protected": bool(kind)}
        tweet, includes = make_v2_tweet(str(number), text, author_id=str(number)), {"includes": {"users": [user]}}
        if kind == "flattened":
            records.append(tweet | {"author": user})
        else:
            records.append({"data": [tweet]} | (includes if kind in (None, "includes") else {}))
        if kind == "other page":
            records.append({"data": [tweet | {"id": str(number + 20)}]} | includes)
        elif kind in ("event", "delete"):
            records.append(
                {"data": {"user_protect" if kind == "event" else "user_delete": {"user": {"id": user["id"]}}}}
            )
    return split_into_files(draw, records)


@st.composite
def generate_twitter_archive(draw):
    files = {}
    for number, kind, text in draw_restrictions(draw, "both files", "circle file", "protected"):
        tweets = [{"tweet": make_tweet(number, text)}]
        archive = make_twitter_archive(tweets * (kind != "circle file"), account_id=str(number))
        if kind == "protected":
            archive |= make_protection_history(("Protect", 2025), ("Unprotect", 2023))
        elif kind:
            name = draw(
                st.sampled_from(["twitter-circle-tweet", "twitter-circle-tweets", "twitter-circle-tweet-part1"])
            )
            archive[f"{name}.js"] = format_archive_script(
                draw(st.sampled_from(["tweet", "twitter_circle_tweet"])), tweets
            )
        files |= {f"{number}/{name}": content for name, content in archive.items()}
    return files


def make_protection_history(*changes):
    items = [
        {"protectedHistory": {"action": action, "protectedAt": f"{year}-01-01T00:00:00.000Z"}}
        for action, year in changes
    ]
    return {"protected-history.js": format_archive_script("protected_history", items)}


@st.composite
def generate_twitter_table(draw):
    column = draw(st.sampled_from(["protected", "User_Protected", "author.protected"]))
    rows = [f"author,time,text,private,{column}"]
    for number, kind, text in draw_restrictions(draw, "private", "protected", "other row"):
        rows.append(f"user{number},{TIME},{text},{kind == 'private'},{kind == 'protected'}")
        if kind == "other row":
            rows.append(f"@USER{number},{TIME},{text},,1")
    return {"tweets.csv": "\n".join(rows)}


@st.composite
def generate_mastodon(draw):
    records = []
    for number, kind, text in draw_restrictions(draw, "private", "direct", "local", "local_only", "copy", "suspended"):
        account = {"acct": f"user{number}", "url": "https://home.example/", "suspended": kind == "suspended"}
        visibility = kind if kind in ("private", "direct", "local") else draw(st.sampled_from(["public", "unlisted"]))
        records.append(
            make_mastodon_status(number, text, account=account, visibility=visibility, local_only=kind == "local_only")
        )
        if kind == "copy":
            records.append(records[-1] | {"local_only": True})
    return split_into_files(draw, records)


@st.composite
def generate_mastodon_archive(draw):
    activities = []
    for number, kind, text in draw_restrictions(draw, "followers", "localOnly", "marker"):
        marker = " \N{EYE}\N{VARIATION SELECTOR-16}" * (kind == "marker")
        note = {"id": str(number), "content": f"<p>{text}{marker}</p>", "localOnly": kind == "localOnly"}
        to = "https://home.example/users/ann/followers" if kind == "followers" else "as:Public"
        activities.append(
            {"type": "Create", "actor": "https://home.example/users/ann", "published": TIME, "to": [to], "object": note}
        )
    return {"outbox.json": {"orderedItems": activities}}


def make_account_event(did, minute, status=None, is_newer_envelope=False):
    event = {"did": did, "account": {"active": status is None, "status": status}}
    if is_newer_envelope:
        return {"$type": "message", "payload": event | {"time": f"2024-01-13T10:{minute:02}:00Z"}}
    return event | {"kind": "account", "time_us": (1_705_140_000 + 60 * minute) * 10**6}


@st.composite
def generate_bluesky(draw):
    records = []
    for number, kind, text in draw_restrictions(draw, "deleted", "deactivated", "takendown", "suspended"):
        did = f"did:plc:user{number}"
        records.append(make_bluesky_event("a", text, did=did))
        records.append(make_account_event(did, 1, None if kind else "deactivated", draw(st.booleans())))
        records.append(make_account_event(did, 2, kind, draw(st.booleans())))
    return split_into_files(draw, records)


@st.composite
def generate_slack(draw):
    files, flags = {}, ("is_private", "is_group", "is_im", "is_mpim")
    for number, kind, text in draw_restrictions(draw, *flags, "groups.json", "both lists", "unlisted", "direct"):
        name = "D012345678" if kind == "direct" else draw(CHANNEL_NAMES)
        entry = {"id": f"C{number}", "name": name} | ({kind: True} if kind in flags else {})
        workspace = {
            "users.json": [{"id": "U1", "name": "ann"}],
            "channels.json": [] if kind in ("groups.json", "unlisted") else [entry],
            "groups.json": [entry] if kind in ("groups.json", "both lists") else [],
            f"{name}/2024-01-13.json": [make_slack_message(number, f"{text} {number}")],
        }
        files |= {f"teams/{number}/{path}": content for path, content in workspace.items()}
    return files


@st.composite
def generate_discord(draw):
    """The public channels have the ids 101 to 106."""
    files, private_types = {}, ("DirectTextChat", "DirectGroupTextChat", "GuildPrivateThread", "12")
    for number, kind, text in draw_restrictions(draw, *private_types, "GuildTextChat", "GuildPublicThread"):
        log = make_discord_log(
            make_discord_message(number, f"{text} {number}"),
            id=str(number + 100 * (kind is None)),
            type=kind or "GuildTextChat",
            name=draw(CHANNEL_NAMES),
        )
        files[f"{number}.json"] = log
    return files


@st.composite
def generate_weibo(draw):
    """The crawlers record no visibility. A reposted text may have been deleted or restricted, and is never read."""
    separators = ("//@甲:", "\n原始用户: 甲\n转发内容: ", "\n转发内容: ")
    entries = [
        {
            "id": f"I{number}",
            "content": f"转发理由:转发微博{kind}{text}" if kind else text,
            "publish_time": "2024-01-13",
        }
        for number, kind, text in draw_restrictions(draw, *separators)
    ]
    return {"1.json": {"user": {"id": "1", "nickname": "张三"}, "weibo": entries}}


@st.composite
def generate_aminer(draw):
    entries = [
        f"1 2024-01-13-17:31:00 {number}\n{kind or ''}{text}\n"
        for number, kind, text in draw_restrictions(draw, "//@甲:")
    ]
    return {"repost1.txt": f"100 1 2024-01-13-17:30:00 5\n{len(entries)}\n{''.join(entries)}".encode("gbk")}


GENERATORS = {
    "twitter-v1": generate_twitter_v1(),
    "twitter-v2": generate_twitter_v2(),
    "twitter-archive": generate_twitter_archive(),
    "twitter-table": generate_twitter_table(),
    "mastodon": generate_mastodon(),
    "mastodon-archive": generate_mastodon_archive(),
    "bluesky": generate_bluesky(),
    "slack": generate_slack(),
    "discord": generate_discord(),
    "weibo": generate_weibo(),
    "aminer": generate_aminer(),
}


@pytest.mark.parametrize("name", GENERATORS)
@QUICK
@given(data=st.data(), private=st.booleans())
def test_restricted_record_is_never_public(tmp_path_factory, name, data, private):
    directory, files = tmp_path_factory.mktemp(name), data.draw(GENERATORS[name])
    if name == "discord":
        public_ids = [log["channel"]["id"] for log in files.values() if len(log["channel"]["id"]) == 3]
        posts = list(read_with_public_channels(directory, files, public_ids, private=private))
    else:
        posts = list(read_files(directory, files, private=private, format=name if name == "twitter-table" else None))
    assert all(post.private == (RESTRICTED in post.text) for post in posts)
    assert sum(not post.private for post in posts) == repr(files).count(PUBLIC)
    assert private or name == "discord" or not any(post.private for post in posts)
    channels = [post.channel for post in posts if post.channel]  # each conversation has one post
    assert all(channels.count(post.channel) == 1 for post in posts if post.private and post.channel)


def test_unprotected_archive_is_public(tmp_path):
    files = make_twitter_archive([make_tweet(0, "a")]) | make_protection_history(("Unprotect", 2025), ("Protect", 2023))
    assert [post.private for post in read_files(tmp_path, files)] == [False]


def test_circle_file_restricts_every_twitter_format(tmp_path):
    tweets = [make_tweet(0, PUBLIC), make_tweet(1, RESTRICTED)]
    files = make_twitter_archive(tweets) | {
        "twitter-circle-tweet.js": format_archive_script("twitter_circle_tweet", tweets[1:])
    }
    assert read_files(tmp_path, files).skipped == {"private": 1}
    assert [post.text for post in mj.read_corpus(tmp_path / "tweets.js")] == [PUBLIC]
    assert [post.text for post in read_files(tmp_path, {"api.json": tweets})] == [PUBLIC]
    with pytest.raises(mj.MentionError, match=r"twitter-circle-tweet\.js"):
        read_files(tmp_path, {"twitter-circle-tweet.js": format_archive_script("tweet", [{"id_str": []}])})


def test_protected_column_is_read_from_parquet_and_json_lines(tmp_path):
    rows = [
        {"time": TIME, "text": text, "user": {"name": text[0], "protected": text == RESTRICTED}}
        for text in (PUBLIC, RESTRICTED)
    ]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "a.parquet")
    corpus = read_files(
        tmp_path, {"b.jsonl": to_json_lines(*rows)}, format="twitter-table", columns={"author": "user.name"}
    )
    assert [post.text for post in corpus] == [PUBLIC, PUBLIC]
    assert len(mj.read_corpus(tmp_path / "a.parquet", format="twitter-table", columns={"author": "user.name"})) == 1


def test_deleted_bluesky_account_is_no_author_label_or_profile(tmp_path):
    events = [
        make_bluesky_event("a", "hi @bob.example", [(3, "did:plc:bob")]),
        make_bluesky_event("b", "bye", did="did:plc:bob"),
        make_account_event("did:plc:bob", 1, "deleted"),
    ]
    corpus = read_files(tmp_path, {"a.jsonl": to_json_lines(*events)}, private=True)
    assert [post.mentions for post in corpus] == [[]]
    assert (corpus.skipped["deleted account"], corpus.skipped_mentions, corpus.profiles) == (
        1,
        {"deleted account": 1},
        {},
    )


def test_slack_public_channel_keeps_its_name(tmp_path):
    def make_workspace(name, list_file, id):
        files = make_slack_export(make_slack_message(0, name)) | {
            "channels.json": [],
            list_file: [{"id": id, "name": "dev"}],
        }
        return {f"teams/{name}/{path}": content for path, content in files.items()}

    files = make_workspace("a", "groups.json", "G1") | make_workspace("b", "channels.json", "C2")
    assert {post.text: post.id for post in read_files(tmp_path, files, private=True)} == {
        "a": "dev-G1/1705138200.000100",
        "b": "dev/1705138200.000100",
    }


def test_slack_workspace_without_lists_uses_those_of_the_organization(tmp_path):
    files = make_slack_export(make_slack_message(0, PUBLIC))
    files["teams/a/payroll/2024-01-13.json"] = [make_slack_message(1, RESTRICTED)]
    assert [post.text for post in read_files(tmp_path, files)] == [PUBLIC]


def test_slack_channel_that_became_private_is_private_in_older_exports(tmp_path):
    older = make_slack_export(make_slack_message(0, "a")) | {"channels.json": [{"id": "C1", "name": "dev"}]}
    newer = make_slack_export(make_slack_message(1, "b")) | {"channels.json": [], "groups.json": older["channels.json"]}
    files = {
        f"{index}/{path}": content for index, export in enumerate((older, newer)) for path, content in export.items()
    }
    assert [(post.channel, post.private) for post in read_files(tmp_path, files, private=True)] == [("dev", True)] * 2


DISCORD_LOGS = {
    f"{index}.json": make_discord_log(make_discord_message(index, channel["id"]), **channel)
    for index, channel in enumerate(
        [
            {"id": "1", "name": "General", "type": "DirectGroupTextChat"},
            {"id": "2", "name": "General", "type": "GuildPublicThread", "categoryId": "4", "category": "mods"},
            {"id": "3", "name": "General"},
            {"id": "4", "name": "mods"},
            {"id": "5", "name": "idea", "type": "GuildPublicThread", "categoryId": "3", "category": "General"},
            {"id": "6", "name": "report", "type": "GuildPrivateThread", "categoryId": "3", "category": "General"},
            {"id": "7", "name": "question", "type": "GuildPublicThread", "categoryId": "8", "category": "forum"},
        ]
    )
}


@pytest.mark.parametrize(
    ("public_channels", "expected"),
    [([], ""), (["#general"], "35"), (["3"], "35"), (["FORUM", "2"], "27"), (["*"], "23457")],
)
def test_discord_posts_are_private_unless_their_channel_is_named(tmp_path, public_channels, expected):
    posts = list(read_with_public_channels(tmp_path, DISCORD_LOGS, public_channels))
    assert [post.channel for post in posts] == ["General-2", "General", "mods", "idea", "question"]
    assert "".join(post.text for post in posts if not post.private) == expected
    posts = list(read_with_public_channels(tmp_path, DISCORD_LOGS, public_channels, private=True))
    assert [post.channel for post in posts[:3]] == ["General-1", "General-2", "General"]
    assert "".join(post.text for post in posts if not post.private) == expected


@pytest.mark.parametrize("name", ["genral", "report", "6", "1", ""])
def test_unknown_public_channel_is_an_error(tmp_path, name):
    with pytest.raises(mj.MentionError, match=f"public_channels: '{name}' is not"):
        read_with_public_channels(tmp_path, DISCORD_LOGS, ["general", name])


def test_ambiguous_public_channel_is_an_error(tmp_path):
    files = DISCORD_LOGS | {"9.json": make_discord_log(make_discord_message(9, "staff"), id="9", name="general")}
    with pytest.raises(mj.MentionError, match="'general' matches the channels 3, 9"):
        read_with_public_channels(tmp_path, files, ["general"])


def test_skipped_discord_conversation_changes_no_profile(tmp_path):
    direct_message = make_discord_message(1, "b", author=make_discord_user(1, "ann", "Secret Name"))
    files = {
        "a.json": make_discord_log(make_discord_message(0, "a")),
        "b.json": make_discord_log(direct_message, id="6", type="DirectTextChat"),
    }
    assert read_files(tmp_path, files).profiles["ann"].name == "ann"


def test_private_channels_of_two_platforms_get_distinct_names():
    def make_table(**private_by_channel):
        return pa.Table.from_pylist(
            [{"channel": name, "private": private} for name, private in private_by_channel.items()], SCHEMA
        )

    tables = {
        "discord": make_table(dev=True, ops=True, news=False),
        "slack": make_table(dev=False, ops=True, news=False),
    }
    exports = {platform: (table, Directory()) for platform, table in (tables | {"git": make_table()}).items()}
    exports["slack"] = tables["slack"], Directory(memberships={"ops": Membership(("ann",), True)})
    separated, directory = separate_private_channels(exports)
    assert list(directory.memberships) == ["ops-slack"]
    assert [table["channel"].to_pylist() for table in separated] == [
        ["dev-discord", "ops", "news"],
        ["dev", "ops-slack", "news"],
        [],
    ]
