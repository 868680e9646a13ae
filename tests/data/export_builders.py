"""Builders of small records in each platform's schema, and helpers that write them to disk."""

import json
import os
import subprocess
from zipfile import ZIP_DEFLATED, ZipFile

import mention_jax as mj

TIME = "2024-01-13T09:30:00Z"


def to_json_lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def to_bytes(content):
    if isinstance(content, list | dict):
        content = json.dumps(content)
    return content if isinstance(content, bytes) else content.encode()


def write_files(directory, files):
    for name, content in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(to_bytes(content))
    return directory


def write_zip(path, files):
    with ZipFile(path, "w", ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, to_bytes(content))
    return path


def read_files(directory, files, **options):
    return mj.read_corpus(write_files(directory, files), **options)


def read_with_public_channels(directory, files, public_channels, **options):
    spec = f"[corpus]\npath = 'logs'\npublic_channels = {json.dumps(public_channels)}"
    write_files(directory / "logs", files)
    return mj.read_corpus(write_files(directory, {"spec.toml": spec}) / "spec.toml", **options)


def get_post_tuples(corpus):
    return [(post.author, post.text, post.mentions) for post in corpus]


def make_tweet(id, text, mentions=(), user=("1", "ann"), **overrides):
    return {
        "id_str": str(id),
        "created_at": f"Sat Jan 13 09:30:{id:02} +0000 2024",
        "full_text": text,
        "user": {"id_str": user[0], "screen_name": user[1], "name": user[1].title(), "followers_count": 7},
        "entities": {"user_mentions": [{"id_str": id, "screen_name": handle} for id, handle in mentions]},
    } | overrides


def make_v2_tweet(id, text, *mentions, **overrides):
    fields = {"id": id, "text": text, "created_at": TIME, "author_id": "1", "edit_history_tweet_ids": [id]}
    return fields | {"entities": {"mentions": [{"username": name} for name in mentions]}} | overrides


def format_archive_script(name, items):
    return f"window.YTD.{name}.part0 = {json.dumps(items, indent=1)}"


def make_twitter_archive(tweets, account_id="1"):
    account = {"account": {"accountId": account_id, "username": f"owner{account_id}"}}
    return {
        "account.js": format_archive_script("account", [account]),
        "tweets.js": format_archive_script("tweets", tweets),
    }


def make_slack_message(number, text, user="U1", **overrides):
    return {"type": "message", "ts": f"17051382{number:02}.000100", "user": user, "text": text} | overrides


def make_slack_export(*messages):
    users = [
        {"id": "U1", "name": "ann", "profile": {"real_name": "Ann Lee", "email": "ann@corp.example"}},
        {"id": "U2", "name": "bob", "profile": {"display_name": "Bobby T", "real_name": "Robert Tables"}},
        {"id": "U3", "name": "deploy", "is_bot": True},
        {"id": "W4", "name": "cy@corp.example", "profile": {"real_name": "cy@corp.example"}},
    ]
    return {"users.json": users, "channels.json": [{"name": "dev"}], "dev/2024-01-13.json": list(messages)}


def make_discord_user(id, name, nickname=None, bot=False):
    return {"id": str(id), "name": name, "nickname": nickname or name, "isBot": bot}


def make_discord_message(id, content, mentions=(), **overrides):
    time = f"2024-01-13T10:30:{id:02}.85+01:00"
    fields = {"id": str(id), "type": "Default", "timestamp": time, "content": content, "mentions": list(mentions)}
    return fields | {"author": make_discord_user(1, "ann")} | overrides


def make_discord_log(*messages, **overrides):
    channel = {"id": "5", "name": "dev", "type": "GuildTextChat"} | overrides
    return {"guild": {"id": "9", "name": "g"}, "channel": channel, "messages": list(messages)}


def make_mastodon_link(address):
    name, _, host = address.partition("@")
    url = f"https://{host or 'home.example'}/@{name}"
    return f'<span class="h-card"><a href="{url}" class="u-url mention">@<span>{name}</span></a></span>'


def make_mastodon_status(id, content, mentions=(), **overrides):
    def make_account(acct):
        name, _, host = acct.partition("@")
        return {"acct": acct, "url": f"https://{host or 'home.example'}/@{name}"}

    fields = {"id": str(id), "uri": f"https://home.example/{id}", "created_at": TIME, "content": f"<p>{content}</p>"}
    return fields | {"account": make_account("ann"), "mentions": list(map(make_account, mentions))} | overrides


def make_bluesky_event(rkey, text, facets=(), did="did:plc:ann", **overrides):
    mention = "app.bsky.richtext.facet#mention"
    facets = [
        {"index": {"byteStart": byte_start}, "features": [{"$type": mention, "did": target_did}]}
        for byte_start, target_did in facets
    ]
    record = {"text": text, "createdAt": TIME, "facets": facets} | overrides
    commit = {"operation": "create", "collection": "app.bsky.feed.post", "rkey": rkey, "record": record}
    return {"did": did, "time_us": 1_705_138_260_000_000, "kind": "commit", "commit": commit}


def make_github_comment(id, body, user=(1, "ann"), **overrides):
    fields = {"id": id, "issue_url": "https://api.github.com/repos/a/b/issues/3", "created_at": TIME, "body": body}
    return fields | {"user": user and {"id": user[0], "login": user[1]}} | overrides


def run_git(directory, *arguments, **environment):
    isolated_environment = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"} | environment
    return subprocess.run(
        ["git", "-C", directory, *arguments], env=isolated_environment, check=True, capture_output=True, text=True
    )


def create_repository(directory, commits):
    """Create a git repository from (author, message) pairs."""
    directory.mkdir(exist_ok=True)
    run_git(directory, "init")
    for number, (author, message) in enumerate(commits):
        flags = [
            "--allow-empty",
            f"--author={author}",
            f"--date={1_705_138_200 + number} +0000",
            f"--message={message}",
        ]
        run_git(directory, "commit", *flags, GIT_COMMITTER_NAME="c", GIT_COMMITTER_EMAIL="c@example.org")
    return directory
