"""Time each reader on a large synthetic input, and JSON parsing alone, in CPU seconds, best of three."""

import csv
import gc
import json
import resource
import subprocess
import sys
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq
from absl import flags

sys.path.insert(0, str(Path(__file__).parent.parent))  # so that this file runs as a script

from experiments.benchmarks.timing import run_in_subprocess
from mention_jax.cli.shell import run_command
from mention_jax.data.corpus import Corpus
from mention_jax.data.read import read_corpus
from mention_jax.data.synthetic import Spec, generate_posts
from mention_jax.types import Post

Json = dict[str, Any]
_REPEATS = 3
_PARSERS: dict[str, Callable[[bytes], object]] = {"json": json.loads, "msgspec": msgspec.json.decode}
_IMAGE_URL = "https://images.example.org/avatars/2024-03-10/6773346635957_112be04f818e7bd093d5_72.png"


def _get_user_id(handle: str) -> int:
    return 1_000_000 + int(handle.rpartition("_")[2])


def _get_mentions(post: Post) -> Sequence[str]:
    return post.mentions or ()


def _format_text(post: Post, format_mention: Callable[[str], str]) -> str:
    return " ".join(format_mention(word[1:]) if word[0] == "@" else word for word in post.text.split())


def _format_iso_time(post: Post) -> str:
    return f"{post.time:%Y-%m-%dT%H:%M:%S}.000Z"


# Each record has at most the platform's real fields. Fewer fields favor the parse-only baseline.
def _make_tweet(post: Post) -> Json:
    mentions = [
        {
            "screen_name": handle,
            "name": handle.title(),
            "id_str": str(_get_user_id(handle)),
            "indices": [0, len(handle)],
        }
        for handle in _get_mentions(post)
    ]
    return {
        "created_at": f"{post.time:%a %b %d %H:%M:%S +0000 %Y}",
        "id": post.id,
        "id_str": post.id,
        "full_text": post.text,
        "display_text_range": [0, len(post.text)],
        "entities": {"hashtags": [], "symbols": [], "user_mentions": mentions, "urls": []},
        "source": '<a href="https://mobile.twitter.com" rel="nofollow">Twitter Web App</a>',
        "lang": "en",
        **dict.fromkeys(("truncated", "favorited", "retweeted"), False),
        **dict.fromkeys(("favorite_count", "retweet_count"), 3),
    }


def _make_v1_tweet(post: Post) -> Json:
    user = {"id_str": str(_get_user_id(post.author)), "screen_name": post.author, "name": post.author.title()}
    counts = dict.fromkeys(("followers_count", "friends_count", "statuses_count", "listed_count"), 120)
    image_urls = dict.fromkeys(("profile_image_url", "profile_image_url_https", "profile_banner_url"), _IMAGE_URL)
    replies = dict.fromkeys(f"in_reply_to_{suffix}" for suffix in ("status_id_str", "user_id_str", "screen_name"))
    return (
        _make_tweet(post)
        | replies
        | {"user": user | counts | image_urls | {"description": post.text, "protected": False}}
    )


def _make_v2_tweet(post: Post) -> Json:
    def make_user(handle: str) -> Json:
        counts = dict.fromkeys(("followers_count", "following_count", "tweet_count", "listed_count"), 120)
        names = {"id": str(_get_user_id(handle)), "username": handle, "name": handle.title()}
        return names | {"public_metrics": counts, "profile_image_url": _IMAGE_URL, "description": post.text}

    return {
        **dict.fromkeys(("id", "conversation_id"), post.id),
        "created_at": _format_iso_time(post),
        "text": post.text,
        "author_id": str(_get_user_id(post.author)),
        "author": make_user(post.author),
        "entities": {"mentions": [make_user(handle) | {"start": 0, "end": 9} for handle in _get_mentions(post)]},
        "public_metrics": dict.fromkeys(("retweet_count", "reply_count", "like_count", "quote_count"), 3),
        "edit_history_tweet_ids": [post.id],
        "lang": "en",
        "reply_settings": "everyone",
        "__twarc": {"url": "https://api.twitter.com/2/tweets/search/all", "retrieved_at": _format_iso_time(post)},
    }


def _make_slack_message(post: Post) -> Json:
    text = _format_text(post, lambda handle: f"<@U{_get_user_id(handle)}>")
    section = {"type": "rich_text_section", "elements": [{"type": "text", "text": text}]}
    names = dict.fromkeys(("name", "real_name", "display_name", "first_name"), post.author)
    return {
        "type": "message",
        "user": f"U{_get_user_id(post.author)}",
        "ts": f"{post.time.timestamp():.0f}.{int(post.id) % 10**6:06}",
        "client_msg_id": f"d9639f19-8840-4758-8d8b-{post.id:0>12}",
        "text": text,
        **dict.fromkeys(("team", "user_team", "source_team"), "T06NRA6HM3P"),
        "user_profile": names | {"image_72": _IMAGE_URL, "avatar_hash": "112be04f818e", "is_restricted": False},
        "blocks": [{"type": "rich_text", "block_id": "pYfWB", "elements": [section]}],
    }


def _make_discord_message(post: Post) -> Json:
    def make_user(handle: str) -> Json:
        names = {"id": str(_get_user_id(handle)), "name": handle, "discriminator": "0000", "nickname": f"The {handle}"}
        return names | {"color": None, "isBot": False, "roles": [], "avatarUrl": _IMAGE_URL}

    return {
        "id": post.id,
        "type": "Default",
        "timestamp": post.time.isoformat(),
        **dict.fromkeys(("timestampEdited", "callEndedTimestamp")),
        "isPinned": False,
        "content": _format_text(post, "@The {}".format),
        "author": make_user(post.author),
        **{name: [] for name in ("attachments", "embeds", "stickers", "reactions")},
        "mentions": list(map(make_user, _get_mentions(post))),
    }


def _make_mastodon_status(post: Post) -> Json:
    def make_account(handle: str) -> Json:
        return {
            "id": str(_get_user_id(handle)),
            "username": handle,
            "acct": handle,
            "url": f"https://a.example/@{handle}",
        }

    link = '<span class="h-card"><a href="https://a.example/@{0}" class="u-url mention">@<span>{0}</span></a></span>'
    counts = dict.fromkeys(("followers_count", "following_count", "statuses_count"), 120)
    image_urls = dict.fromkeys(("avatar", "avatar_static", "header", "header_static"), _IMAGE_URL)
    states = dict.fromkeys(("locked", "bot", "discoverable", "group"), False)
    return {
        "id": post.id,
        "created_at": _format_iso_time(post),
        **dict.fromkeys(("in_reply_to_id", "in_reply_to_account_id", "edited_at", "reblog", "card", "poll")),
        **dict.fromkeys(("uri", "url"), f"https://a.example/users/{post.author}/statuses/{post.id}"),
        **dict.fromkeys(("replies_count", "reblogs_count", "favourites_count"), 3),
        **{name: [] for name in ("media_attachments", "tags", "emojis")},
        "visibility": "public",
        "spoiler_text": "",
        "content": f"<p>{_format_text(post, link.format)}</p>",
        "account": make_account(post.author)
        | counts
        | image_urls
        | states
        | {"display_name": post.author, "note": post.text},
        "mentions": list(map(make_account, _get_mentions(post))),
    }


def _make_bluesky_event(post: Post) -> Json:
    text = _format_text(post, lambda handle: f"@{handle.replace('_', '-')}.bsky.social")
    facets = [
        {
            "index": {"byteStart": text.rfind(f"@{handle.replace('_', '-')}."), "byteEnd": len(text)},
            "features": [{"$type": "app.bsky.richtext.facet#mention", "did": f"did:plc:{_get_user_id(handle):024}"}],
        }
        for handle in _get_mentions(post)
    ]
    record = {"$type": "app.bsky.feed.post", "createdAt": _format_iso_time(post), "langs": ["en"], "text": text}
    commit = {"rev": "3mptbypoy522s", "operation": "create", "collection": record["$type"], "rkey": post.id}
    return {
        "did": f"did:plc:{_get_user_id(post.author):024}",
        "time_us": int(post.time.timestamp() * 1e6),
        "kind": "commit",
        "commit": commit | {"record": record | ({"facets": facets} if facets else {}), "cid": f"bafyrei{post.id:0>52}"},
    }


def _make_github_comment(post: Post) -> Json:
    links = ("avatar", "html", "followers", "following", "gists", "starred", "repos", "events", "organizations")
    user = {f"{name}_url": f"https://api.github.com/users/{post.author}/{name}" for name in links}
    return {
        "id": int(post.id),
        **dict.fromkeys(("url", "html_url"), f"https://api.github.com/repos/a/b/issues/comments/{post.id}"),
        "issue_url": f"https://api.github.com/repos/a/b/issues/{int(post.id) // 6}",
        "user": {"login": post.author, "id": _get_user_id(post.author), "type": "User", "site_admin": False} | user,
        **dict.fromkeys(("created_at", "updated_at"), _format_iso_time(post)),
        "author_association": "MEMBER",
        "body": post.text,
    }


def _make_weibo_entry(post: Post) -> Json:
    return {
        "user_id": _get_user_id(post.author),
        "screen_name": post.author,
        "id": int(post.id),
        "bid": "ImTGkcdDn",
        "text": f"今天的{post.text}",
        "pics": _IMAGE_URL,
        **dict.fromkeys(("article_url", "video_url", "location", "source", "topics"), ""),
        **dict.fromkeys(("created_at", "full_created_at"), f"{post.time:%Y-%m-%d %H:%M:%S}"),
        **dict.fromkeys(("attitudes_count", "comments_count", "reposts_count"), 3),
        "at_users": ",".join(_get_mentions(post)),
    }


def _write_json(path: Path, value: object, prefix: str = "") -> None:
    path.parent.mkdir(exist_ok=True)
    path.write_text(prefix + json.dumps(value, ensure_ascii=False), "utf-8")


def _write_lines(make_record: Callable[[Post], Json], posts: Iterable[Post], directory: Path) -> None:
    with (directory / "posts.jsonl").open("w", encoding="utf-8") as file:
        file.writelines(json.dumps(make_record(post)) + "\n" for post in posts)


def _write_archive(posts: Iterable[Post], directory: Path) -> None:
    _write_json(
        directory / "account.js", [{"account": {"accountId": "1", "username": "me"}}], "window.YTD.account.part0 = "
    )
    _write_json(directory / "tweets.js", [{"tweet": _make_tweet(post)} for post in posts], "window.YTD.tweets.part0 = ")


def _write_slack(posts: Sequence[Post], directory: Path) -> None:
    def get_file_name(post: Post) -> str:
        return f"{post.channel}/{post.time:%Y-%m-%d}.json"

    _write_json(directory / "channels.json", [{"name": channel} for channel in {post.channel for post in posts}])
    _write_json(
        directory / "users.json",
        [{"id": f"U{_get_user_id(handle)}", "name": handle} for handle in {post.author for post in posts}],
    )
    for name, day_posts in groupby(sorted(posts, key=get_file_name), get_file_name):
        _write_json(directory / name, list(map(_make_slack_message, day_posts)))


def _write_discord(posts: Iterable[Post], directory: Path) -> None:
    container = {"id": "1", "name": "general"}
    _write_json(
        directory / "general.json",
        {"guild": container, "channel": container, "messages": list(map(_make_discord_message, posts))},
    )


def _write_weibo(posts: Iterable[Post], directory: Path) -> None:
    _write_json(
        directory / "1.json", {"user": {"id": "1", "screen_name": "me"}, "weibo": list(map(_make_weibo_entry, posts))}
    )


def _write_aminer(posts: Sequence[Post], directory: Path) -> None:
    entries = (
        f"{_get_user_id(post.author)}\t{post.time:%Y-%m-%d-%H:%M:%S}\t{post.id}\n{post.text}\n" for post in posts
    )
    (directory / "repost0.txt").write_text(f"r\t1\t2012-01-01-00:00:00\t1\n{len(posts)}\n{''.join(entries)}", "gb18030")


def _write_git(posts: Iterable[Post], directory: Path) -> None:
    def format_commit(post: Post) -> str:
        trailers = "".join(f"Reviewed-by: Dr {handle} <{handle}@example.org>\n" for handle in _get_mentions(post))
        author = f"Dr {post.author} <{post.author}@example.org>"
        message = f"{post.text.partition(' @')[0]}\n\n{trailers}Signed-off-by: {author}\n"
        header = f"commit refs/heads/main\ncommitter {author} {post.time.timestamp():.0f} +0000"
        return f"{header}\ndata {len(message)}\n{message}"

    subprocess.run(["git", "init", "--quiet", "--bare", "--initial-branch=main", directory], check=True)
    subprocess.run(
        ["git", "-C", directory, "fast-import", "--quiet"],
        input="".join(map(format_commit, posts)),
        text=True,
        check=True,
    )


def _make_row(post: Post, time_format: str = "%Y-%m-%dT%H:%M:%SZ") -> Json:
    return {
        "id": post.id,
        "author": post.author,
        "time": f"{post.time:{time_format}}",
        "text": post.text,
        "channel": post.channel,
    }


def _write_csv(time_format: str, posts: Sequence[Post], directory: Path) -> None:
    with (directory / "posts.csv").open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(_make_row(posts[0])))
        writer.writeheader()
        writer.writerows(_make_row(post, time_format) for post in posts)


def _write_parquet(posts: Iterable[Post], directory: Path) -> None:
    pq.write_table(pa.Table.from_pylist(list(map(_make_row, posts))), directory / "posts.parquet")


WRITERS: dict[str, Callable[[Sequence[Post], Path], None]] = {
    "parquet": _write_parquet,
    "csv": partial(_write_csv, "%Y-%m-%dT%H:%M:%SZ"),
    "csv-local-dates": partial(_write_csv, "%d.%m.%Y %H:%M"),
    "jsonl": partial(_write_lines, _make_row),
    "twitter-v1": partial(_write_lines, _make_v1_tweet),
    "twitter-v2": partial(_write_lines, _make_v2_tweet),
    "twitter-archive": _write_archive,
    "slack": _write_slack,
    "discord": _write_discord,
    "mastodon": partial(_write_lines, _make_mastodon_status),
    "bluesky": partial(_write_lines, _make_bluesky_event),
    "github": lambda posts, directory: _write_json(directory / "comments.json", list(map(_make_github_comment, posts))),
    "weibo": _write_weibo,
    "aminer": _write_aminer,
    "git": _write_git,
}


def _parse_files(parser: Callable[[bytes], object], files: Iterable[Path]) -> None:
    for path in files:
        with path.open("rb") as file:
            if path.suffix == ".jsonl":
                for line in file:
                    parser(line)
            else:
                parser(file.read().partition(b"=")[2] if path.suffix == ".js" else file.read())


def _measure_cpu_seconds(function: Callable[[], object]) -> float:
    def get_cpu_time() -> float:  # includes child processes, for git
        return sum(
            sum(resource.getrusage(usage_scope)[:2]) for usage_scope in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)
        )

    start = get_cpu_time()
    function()
    return get_cpu_time() - start


def measure_throughput(directory: Path) -> dict[str, float]:
    """Return posts per second. The parsers run with the garbage collector disabled, since it would slow them."""
    files, corpus = list(directory.rglob("*.js*")), read_corpus(directory)
    parsers = _PARSERS if files else {}
    seconds: dict[str, list[float]] = {name: [] for name in ("reader", *parsers)}
    for _ in range(_REPEATS):
        seconds["reader"].append(_measure_cpu_seconds(partial(read_corpus, directory)))
        gc.disable()
        for name, parser in parsers.items():
            seconds[name].append(_measure_cpu_seconds(partial(_parse_files, parser, files)))
        gc.enable()
    return {"posts": len(corpus)} | {name: len(corpus) / min(samples) for name, samples in seconds.items()}


def define_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_integer("posts", 100_000, "Posts in each input.", lower_bound=100, flag_values=values)
    names = list(WRITERS)
    flags.DEFINE_multi_enum("only", names, names, "An input to time; repeat it for several.", flag_values=values)


def run_benchmark(values: flags.FlagValues) -> None:
    posts = list(Corpus(generate_posts(Spec(values.posts, users=2_000)), "synthetic"))
    print(
        "| Input | Posts | Posts per second | Speed against `json` alone | Against `msgspec` alone |",
        "| --- " * 5 + "|",
        sep="\n",
    )
    for name in values.only:
        with TemporaryDirectory() as directory:
            WRITERS[name](posts, Path(directory))
            rates = run_in_subprocess(measure_throughput, Path(directory))
        ratios = (f"{rates['reader'] / rates[parser]:.2f}" if parser in rates else "" for parser in ("json", "msgspec"))
        print(f"| {name} | {rates['posts']:,} | {round(rates['reader'], -3):,.0f} | {' | '.join(ratios)} |", flush=True)


if __name__ == "__main__":
    run_command(__doc__, define_flags, run_benchmark, sys.argv[1:])
