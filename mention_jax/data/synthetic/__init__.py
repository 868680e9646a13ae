"""Seeded synthetic communities: a spec, the structure of the conversations, and their names and texts."""

from mention_jax.data.synthetic.generator import generate_chunks, generate_corpus, generate_posts
from mention_jax.data.synthetic.spec import Spec, read_spec

__all__ = ["Spec", "generate_chunks", "generate_corpus", "generate_posts", "read_spec"]
