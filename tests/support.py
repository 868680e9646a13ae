import os
import subprocess
import sys
from dataclasses import asdict
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pyarrow as pa

import mention_jax as mj
from mention_jax.data.synthetic import Spec, generate_posts
from mention_jax.data.tables.posts import build_corpus
from mention_jax.persistence.changes import apply_changes, plan_observes
from mention_jax.store.compaction import iterate_posts

ROOT = Path(__file__).parent.parent
START = datetime(2024, 1, 1, tzinfo=UTC)
TINY_SETTINGS = {"dim": 16, "hops": 2, "epochs": 1, "max_steps": 10, "topics": 4, "topic_steps": 20, "factors": 8}


def generate_corpus(**changes):
    spec = {"posts": 1_500, "users": 40, "topics": 4, "vocabulary": 200, "ties": 8, "channels": 3, "days": 30}
    return mj.Corpus(generate_posts(Spec(**spec | changes)), "small (synthetic)")


def make_post(index, author, text="", mentions=None, **fields):
    """Return a post written `index` minutes after START."""
    return mj.Post(f"p{index}", author, START + timedelta(minutes=index), text, mentions, **fields)


def make_corpus(posts):
    return build_corpus(pa.Table.from_pylist([asdict(each) for each in posts]), "test")


def get_posts(recommender):
    """Return every post of the history by id, in time order."""
    return {post.id: post for table in iterate_posts(recommender.model.history) for post in mj.Corpus(table, "")}


def add_post(history, post):
    apply_changes(history, plan_observes(history, [post]))


def get_handles(suggestions):
    return [suggestion.user for suggestion in suggestions]


def run_python(code, *arguments, **environment):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, env=os.environ | environment, capture_output=True, text=True, timeout=300)
