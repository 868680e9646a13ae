"""The base of every model's settings, which are also its flags. No settings module imports JAX."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Annotated, Any, ClassVar, Literal, Self

from msgspec import Meta

from mention_jax.validation import define_field, validate_fields


def define_setting(
    default: Any, help: str, low: float = 0, high: float | None = None, choices: tuple[str, ...] = ()
) -> Any:
    """Return a field that is one of `choices`, a bool, or a finite number from `low` to `high`."""
    annotation: Any = Literal[choices] if choices else type(default)
    if annotation in (int, float):
        annotation = Annotated[
            annotation, Meta(ge=low, le=high or (sys.float_info.max if annotation is float else None))
        ]
    return define_field(default, help + f" One of {', '.join(choices)}." * bool(choices), type=annotation)


@dataclass(frozen=True)
class Settings:
    PUBLISHED: ClassVar[Mapping[str, Any]] = {}  # where the paper's recipe differs from the defaults

    seed: int = define_setting(0, "Seed of every random choice.", high=2**31 - 1)

    @classmethod
    def from_values(cls, given: Mapping[str, Any]) -> Self:
        """Return the defaults, overridden by the paper's recipe if `published` is given and then by `given`."""
        values = {each.name: given[each.name] for each in fields(cls) if each.name in given}
        return cls(**{**(cls.PUBLISHED if given.get("published") else {}), **values})

    def __post_init__(self) -> None:
        validate_fields(self)


@dataclass(frozen=True)
class TopicSettings(Settings):
    topics: int = define_setting(100, "Topics of the biterm topic model.", 1, 2_000)
    topic_steps: int = define_setting(150, "Steps of the topic model's EM.", 1)

    @property
    def joins_posts(self) -> bool:
        """Whether the topic model treats each user's posts as one document."""
        return False
