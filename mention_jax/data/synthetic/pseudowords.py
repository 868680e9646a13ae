"""Handles and texts of pseudowords, with any size of vocabulary."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mention_jax.data.synthetic.sampling import Conversations, sample_zipf
from mention_jax.data.synthetic.spec import Spec

_SYLLABLES = [consonant + vowel for consonant in "bdfgklmnprstvz" for vowel in "aeiou"]
_TOPICAL_WORD_SHARE = 0.55


class PseudowordWriter:
    """Draws each word from the block of the post's topic, or from a block that all topics share."""

    id_prefix = ""

    def __init__(self, spec: Spec, rng: np.random.Generator) -> None:
        self.spec, self.rng = spec, rng
        self.handles = pa.array([f"{_generate_pseudoword(70 + user)}_{user}" for user in range(spec.users)])
        self.channels = pa.array([f"channel-{number}" for number in range(spec.channels)])
        self.block_size = spec.vocabulary // (spec.topics + 1)  # words per topic; the last block is shared
        words = [_generate_pseudoword(70 + word) for word in range(spec.vocabulary)]
        for topic, given_words in [*enumerate(spec.topic_words[: spec.topics]), (spec.topics, spec.common_words)]:
            for rank, word in enumerate(given_words.split()[: self.block_size]):
                words[topic * self.block_size + rank] = word
        self.words = pa.array(words)

    def write_texts(self, posts: Conversations) -> pa.Array:
        spec, rng = self.spec, self.rng
        lengths = rng.integers(spec.min_words, spec.max_words + 1, len(posts.topics))
        block = np.where(rng.random(lengths.sum()) < _TOPICAL_WORD_SHARE, np.repeat(posts.topics, lengths), spec.topics)
        words = self.words.take(block * self.block_size + sample_zipf(rng, self.block_size, len(block)))
        body = pc.binary_join(pa.ListArray.from_arrays(np.r_[0, np.cumsum(lengths)].astype(np.int32), words), " ")
        prefixed_handles = pa.ListArray.from_arrays(
            posts.mentions.offsets, pc.binary_join_element_wise(" @", self.handles.take(posts.mentions.values), "")
        )
        return pc.binary_join_element_wise(body, pc.binary_join(prefixed_handles, ""), "")


def _generate_pseudoword(number: int) -> str:
    """Return a pronounceable pseudoword that is unique to `number`."""
    base = len(_SYLLABLES)
    prefix = _generate_pseudoword(number // base - 1) if number >= base else ""
    return prefix + _SYLLABLES[(number * 37 + number // base * 11) % base]
