"""The public communities, and how each becomes a Parquet corpus. docs/pretrained.md gives their licences."""

import subprocess
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

import mention_jax as mj
from experiments.pretraining import archives
from experiments.pretraining.archives import ArchivedPost
from mention_jax.data.platforms.git import run_git

_MAX_POSTS = 150_000  # the newest
_BOTS = frozenset({"drahtbot", "ubotu", "ubottu", "system", "notification_bot", "github", "discobot"})


class Source(NamedTuple):
    repository: str  # on GitHub
    commit: str
    read_posts: Callable[[Path], Iterable[ArchivedPost]] | None = None  # None reads the commits


_TIMELINES = partial(Source, "parasg1999/Tweet-dataset", "cce002914c45578e34fa05ef93de73b871c0dd45")
SOURCES = {
    "twitter_india": _TIMELINES(partial(archives.read_timelines, "bcci")),
    "twitter_basketball": _TIMELINES(partial(archives.read_timelines, "nba")),
    "irc_ubuntu": Source(
        "jkkummerfeld/irc-disentanglement", "82ed04f9627a45d0d6f2ec3c8683c88eb408a0d5", archives.read_irc_logs
    ),
    "zulip_lean": Source(
        "leanprover-community/archive", "4a4a212bfcfdc1bd0bc5c675224bb8476fc6a5b7", archives.read_zulip_topics
    ),
    "git_edk2": Source("tianocore/edk2", "8ce318eace2bbc1e0ed6ee779a78ae79002a13e5"),
    "git_xen": Source("xen-project/xen", "c80235986e8efc5a704ed836da6600f0223838a4"),
    "github_bitcoin": Source(
        "bitcoin-data/github-metadata-backup-bitcoin-bitcoin",
        "329c7f2c3e869e47ec748d5cf9b18f269d632301",
        archives.read_github_threads,
    ),
    "discourse_slicer": Source(
        "pieper/slicer-discourse-archive", "ae09d3e5c3005af5896d55ee0ebc4a0ebdf54482", archives.read_rendered_topics
    ),
    "discourse_delving": Source(
        "jamesob/delving-bitcoin-archive", "a51ae4ca64159fdba365bb710234a3b23ef78b2c", archives.read_discourse_posts
    ),
    "discourse_urho3d": Source(
        "SirNate0/Urho3D-Discourse-Archive", "9a0514311fb511086df5a544e5c7c4a879b74e29", archives.read_discourse_topics
    ),
    "git_ovs": Source("openvswitch/ovs", "64638dac3fc5d122e01a1236fb8a2d959b9e82e4"),
}


def load_corpus(name: str, data_directory: Path) -> mj.Corpus:
    """Read `NAME.parquet` in `data_directory`, and first build it from its repository if it is missing."""
    path = data_directory / f"{name}.parquet"
    if not path.exists() and name not in SOURCES:
        return mj.read_corpus(name, quiet=True)  # an evaluation corpus, by its bundled spec
    if not path.exists():
        source = SOURCES[name]
        repository = _clone_repository(source, data_directory)
        if source.read_posts:
            posts = _build_table(source.read_posts(repository))
        else:
            posts = mj.read_corpus(repository, format="git", quiet=True).posts.drop_columns("private")
        pq.write_table(posts, path)
    return mj.read_corpus(path, quiet=True)


def _clone_repository(source: Source, data_directory: Path) -> Path:
    repository = data_directory / source.repository.replace("/", "-")
    if not repository.exists():
        subprocess.run(["git", "clone", "--bare", f"https://github.com/{source.repository}", repository], check=True)
        run_git(repository, "update-ref", "--no-deref", "HEAD", source.commit)
    return repository


def _build_table(archived_posts: Iterable[ArchivedPost]) -> pa.Table:
    """Keep the newest posts. A mention counts if its user is one of their authors."""
    by_id = {post.id: post for post in archived_posts if post.author.lower() not in _BOTS and post.text.strip()}
    posts = sorted(by_id.values(), key=lambda post: post.time)[-_MAX_POSTS:]
    rows, authors = [], {post.author.lower() for post in posts}
    for post in posts:
        author, handles = post.author.lower(), dict.fromkeys(archives.HANDLE.findall(post.text.lower()))
        mentions = [handle for handle in handles if handle in authors and handle != author]
        rows.append(post._asdict() | {"author": author, "mentions": mentions})
    return pa.Table.from_pylist(rows)
