"""The public records. The command line's flags and the HTTP bodies derive from their fields."""

from collections.abc import Sequence
from dataclasses import MISSING, dataclass, field
from datetime import MAXYEAR, MINYEAR, datetime
from typing import Annotated, Literal, get_args

from msgspec import Meta, Struct

from mention_jax.errors import MentionError
from mention_jax.validation import define_field, validate_fields

MAX_TEXT_LENGTH = 1_000_000
MAX_NAME_LENGTH = 1_000

Text = Annotated[str, Meta(max_length=MAX_TEXT_LENGTH)]
ShortText = Annotated[str, Meta(max_length=MAX_NAME_LENGTH)]
Name = Annotated[str, Meta(max_length=MAX_NAME_LENGTH, pattern=r"\S")]  # a handle or a post id
Aliases = Annotated[Sequence[ShortText], Meta(max_length=100)]
Time = Annotated[datetime, Meta(tz=True)]
PathName = Annotated[str, Meta(max_length=4_096, pattern=r"^[^\0]*$")]
Count = Annotated[int, Meta(ge=1)]
Precision = Literal["float32", "tf32", "float16"]
PRECISIONS = get_args(Precision)


@dataclass(frozen=True, slots=True)
class Post:
    """A published post."""

    id: Name
    author: Name
    time: Time
    text: Text
    mentions: Sequence[Name] | None = define_field(None, "Taken as given, even if empty. Default: those in the text.")
    channel: ShortText | None = None
    reply_to: ShortText | None = None
    private: bool = define_field(False, "Only drafts in its channel can see it, or its author's if it has no channel.")

    def __post_init__(self) -> None:
        validate_fields(self)
        if not MINYEAR < self.time.year < MAXYEAR:  # a conversion between time zones could overflow
            raise MentionError(f"time must be in the years {MINYEAR + 1} to {MAXYEAR - 1}; got {self.time}")


@dataclass(frozen=True, slots=True)
class Draft:
    """An unpublished post, with the arguments of `Recommender.recommend`."""

    text: Text = define_field(MISSING, "The draft. In a compose box, without the mention being typed.")
    author: ShortText = define_field(MISSING, "Handle of the draft's author.")
    channel: ShortText | None = define_field(None, "Where the draft will be posted.")
    reply_to: ShortText | None = define_field(None, "Id of the post that the draft answers.")
    time: Time | None = define_field(None, "Sets the ages of earlier posts. Default: just after the newest post.")
    prefix: ShortText = define_field("", "The letters typed after the @, of a handle or a display name.")
    candidates: Sequence[Name] | None = define_field(None, "Rank exactly these handles.")
    exclude: Sequence[Name] = define_field((), "Handles to leave out.")

    def __post_init__(self) -> None:
        validate_fields(self, tuple)


@dataclass(frozen=True, slots=True)
class User:
    """An entry of the user directory."""

    handle: Name
    name: ShortText | None = define_field(None, "The display name.")
    aliases: Aliases = define_field((), "Other names that a prefix can match, such as the real name.")
    is_bot: bool = define_field(False, "A bot is suggested only for a prefix that matches it.")
    is_active: bool = define_field(True, "A deactivated user is never suggested.")

    def __post_init__(self) -> None:
        validate_fields(self, tuple)


@dataclass(frozen=True, slots=True)
class AttendedPost:
    """An earlier post, with its share of the attention. AU-HMNN also gives each word's share within the post."""

    id: str
    author: str
    time: datetime
    text: str
    attention: float
    words: dict[str, float]


@dataclass(frozen=True, slots=True)
class Explanation:
    """What the model used, strongest first. `signals` holds each feature group's contribution to the log-odds."""

    signals: dict[str, float]
    posts: list[AttendedPost]
    reasons: list[str] = field(default_factory=list)  # sentences to show to the draft's author


@dataclass(frozen=True, slots=True)
class Suggestion:
    """A user to mention. A higher score is better; for `live-hmnn` it is the probability of a mention."""

    user: str
    score: float
    explanation: Explanation | None = field(default=None, hash=False)
    name: str | None = None  # the display name

    def __repr__(self) -> str:
        explanation = f", explanation={self.explanation!r}" if self.explanation else ""
        name = f", name={self.name!r}" if self.name else ""
        return f"Suggestion(user={self.user!r}, score={self.score!r}{explanation}{name})"


class Arguments(Struct):
    """The keyword arguments of public calls that belong to no record."""

    k: Count = 1
    precision: Precision = "float32"
    posts: Sequence[Name] = ()
    users: Sequence[Name] = ()
    folder: PathName = "."
    out: PathName | None = None
    checkpoints: PathName | None = None
    models: str | Sequence[str] = ()
    complete: bool = False
    explain: bool = False
    overwrite: bool = False
    quiet: bool = False


class ForgetRequest(Struct, forbid_unknown_fields=True):
    """Either the id of a post or a user's handle."""

    post: Name | None = None
    user: Name | None = None

    def __post_init__(self) -> None:
        if (self.post is None) == (self.user is None):
            raise MentionError("forget takes either post or user")


class RenameRequest(Struct, forbid_unknown_fields=True):
    """A user's handle, and the one that replaces it."""

    handle: Name
    new_handle: Name


class MembersRequest(Struct, forbid_unknown_fields=True):
    """All members of a channel, or null if they are unknown."""

    channel: Name
    members: Sequence[Name] | None
    private: Annotated[bool, Meta(description="The channel is private, even if it has no private post yet.")] = False
