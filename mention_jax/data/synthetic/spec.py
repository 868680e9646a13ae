"""The `[synthetic]` table of a spec file."""

import tomllib
from pathlib import Path
from typing import Annotated

import msgspec

from mention_jax.errors import MentionError

PositiveInt = Annotated[int, msgspec.Meta(ge=1)]
NonNegativeFloat = Annotated[float, msgspec.Meta(ge=0)]
Phrase = Annotated[str, msgspec.Meta(max_length=200, pattern=r"\S")]
Phrases = Annotated[tuple[Phrase, ...], msgspec.Meta(min_length=1)]
_MAX_CELLS = 1_000_000_000
_PSEUDOWORD_FIELDS = ("topics", "vocabulary", "channels", "min_words", "max_words", "topic_words", "common_words")


class Team(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A topic with its own channel, and the phrases that fill the templates of its posts."""

    name: Phrase
    subjects: Phrases  # singular noun phrases: "the flash driver"
    problems: Phrases  # predicates in the present tense: "hangs on boot"
    fixes: Phrases  # predicates in the past tense: "reflashed the board"


class Spec(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The `[synthetic]` table of a spec file. docs/data.md describes each field."""

    posts: Annotated[int, msgspec.Meta(ge=1, le=_MAX_CELLS)]
    users: Annotated[int, msgspec.Meta(ge=2)]
    seed: Annotated[int, msgspec.Meta(ge=0)] = 0
    askers: NonNegativeFloat = 1.0
    mention_rate: NonNegativeFloat = 0.3
    mentions_per_query: NonNegativeFloat = 1.2
    ties: PositiveInt = 18
    topics: PositiveInt = 12
    vocabulary: Annotated[int, msgspec.Meta(ge=1, le=_MAX_CELLS)] = 3_000
    channels: PositiveInt = 6
    days: PositiveInt = 365
    min_words: PositiveInt = 4
    max_words: PositiveInt = 32
    topic_words: tuple[str, ...] = ()
    common_words: str = ""
    teams: tuple[Team, ...] = ()

    @property
    def topic_count(self) -> int:
        return len(self.teams) or self.topics

    def __post_init__(self) -> None:
        for field in msgspec.structs.fields(self) if self.teams else ():
            if field.name in _PSEUDOWORD_FIELDS and getattr(self, field.name) != field.default:
                raise MentionError(f"{field.name} cannot be set together with teams")
        if self.min_words > self.max_words or self.vocabulary <= self.topics:
            raise MentionError("min_words must be <= max_words, and vocabulary must be > topics")
        if self.users * self.ties > _MAX_CELLS:
            raise MentionError(f"users * ties must be <= {_MAX_CELLS:,}; got {self.users * self.ties:,}")


def read_spec(path: Path) -> Spec:
    try:
        return msgspec.convert(tomllib.loads(path.read_text(encoding="utf-8-sig"))["synthetic"], Spec)
    except KeyError:
        raise MentionError("the spec has no [synthetic] table") from None
    except (OSError, ValueError) as error:
        raise MentionError(f"cannot read the spec: {error}") from None
