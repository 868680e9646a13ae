"""The JSON bodies of requests and responses, derived from the public records with the server's lower limits."""

from datetime import UTC, datetime
from typing import Annotated, Any

from msgspec import Meta, Struct

from mention_jax.types import Draft, ForgetRequest, Name, Post, Suggestion, User
from mention_jax.validation import derive_struct

MAX_BODY_BYTES = 1 << 20
MAX_TEXT_LENGTH = 40_000
MAX_SUGGESTIONS = 100
MAX_HANDLES = 1_000
MAX_DRAFTS = 256
MAX_POSTS = 1_000
MAX_USERS = 10_000
MAX_LISTED_MENTIONS = 10_000


class IsoTime(datetime):
    """Any ISO 8601 time with an offset. msgspec's own parser takes only the subset of RFC 3339."""


def decode_time(_: type, value: Any) -> IsoTime:
    time = IsoTime.fromisoformat(value)
    if not (time.tzinfo and datetime(1900, 1, 1, tzinfo=UTC) <= time < datetime(2200, 1, 1, tzinfo=UTC)):
        raise ValueError("Expected a time with a time zone, from 1900 until 2200")
    return time


_Text = Annotated[str, Meta(max_length=MAX_TEXT_LENGTH)]
_Handles = Annotated[list[Name], Meta(max_length=MAX_HANDLES)]
_SuggestionCount = Annotated[int, Meta(ge=1, le=MAX_SUGGESTIONS, description="Maximum for each draft.")]
_Explain = Annotated[bool, Meta(description="Add the reasons, signals and posts behind each suggestion.")]

DraftBody: Any = derive_struct(Draft, text=_Text, time=IsoTime | None, candidates=_Handles | None, exclude=_Handles)
PostBody: Any = derive_struct(Post, text=_Text, time=IsoTime, mentions=_Handles | None)
UserBody: Any = derive_struct(User)
SuggestionBody: Any = derive_struct(Suggestion)


def copy_fields(source: Any, target_type: type) -> Any:
    """Convert a body to its record, or a record to its body."""
    return target_type(*(getattr(source, name) for name in target_type.__match_args__))  # type: ignore[attr-defined]


class RecommendRequest(DraftBody):
    k: _SuggestionCount = 5
    explain: _Explain = False


class RecommendManyRequest(Struct, forbid_unknown_fields=True):
    drafts: Annotated[list[DraftBody], Meta(max_length=MAX_DRAFTS)]
    k: _SuggestionCount = 5
    explain: _Explain = False

    def __post_init__(self) -> None:
        if self.explain and self.k * len(self.drafts) > MAX_SUGGESTIONS:
            raise ValueError(f"with explain, k times the number of drafts may be at most {MAX_SUGGESTIONS}")


class ObserveManyRequest(Struct, forbid_unknown_fields=True):
    posts: Annotated[list[PostBody], Meta(max_length=MAX_POSTS)]

    def __post_init__(self) -> None:
        if sum(len(post.mentions or ()) for post in self.posts) > MAX_LISTED_MENTIONS:  # type: ignore[attr-defined]
            raise ValueError(f"the posts may list at most {MAX_LISTED_MENTIONS} mentions in all")


class UpdateUsersRequest(Struct, forbid_unknown_fields=True):
    users: Annotated[list[UserBody], Meta(max_length=MAX_USERS)]
    complete: Annotated[bool, Meta(description="The directory now lists everyone.")] = False


class RecommendResponse(Struct):
    suggestions: list[SuggestionBody]


class RecommendManyResponse(Struct):
    results: list[RecommendResponse]


class ObserveResponse(Struct):
    added: Annotated[int, Meta(description="The number of posts that were new.")]


class FoundResponse(Struct):
    found: Annotated[bool, Meta(description="Whether the post or user was known.")]


class Empty(Struct, forbid_unknown_fields=True):
    """A body with no fields."""


class ErrorResponse(Struct):
    detail: Annotated[str, Meta(description="The cause.")]


EXAMPLES: dict[type, Any] = {
    RecommendRequest: {"text": "the flash driver hangs", "author": "ann"},
    ForgetRequest: {"post": "123"},
}
