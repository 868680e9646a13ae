"""The reference tokenizer: the rules that stored models were trained with, as regular expressions over one text."""

import unicodedata

import regex

from mention_jax.text.mentions import UNSPACED_SCRIPTS, strip_handles

_LINK = regex.compile(r"https?://[!-~]+")
_TOKEN = regex.compile(rf"(?V1)[\w--[{UNSPACED_SCRIPTS}\u200d\ufe0f]]{{1,40}}|[{UNSPACED_SCRIPTS}]+|[\p{{So}}?]")
_UNSPACED = regex.compile(f"[{UNSPACED_SCRIPTS}]")


def tokenize(text, mentions=()):
    chunks = strip_handles(text[:8_000], mentions).split()
    return [token for chunk in chunks for token in tokenize_chunk(chunk)][:256]


def tokenize_chunk(chunk):
    normalized = unicodedata.normalize("NFKC", _LINK.sub(" http ", chunk)).casefold()
    return [piece for token in _TOKEN.findall(normalized) for piece in split_bigrams(token)]


def split_bigrams(token):
    if len(token) <= 2 or not _UNSPACED.match(token):
        return [token]
    return [token[start : start + 2] for start in range(len(token) - 1)]
