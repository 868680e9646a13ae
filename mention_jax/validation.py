"""The one validator: msgspec checks values against annotations, and errors name the field and its value."""

import re
from collections.abc import Callable, Iterable
from dataclasses import MISSING, field, fields
from datetime import datetime
from functools import cache, reduce
from os import PathLike, fspath
from reprlib import repr as brief
from typing import Annotated, Any, TypeVar, get_args, get_type_hints

import msgspec
from msgspec import Meta, Struct

from mention_jax.errors import MentionError

S = TypeVar("S", bound=Struct)
_BUILTIN_TYPES = frozenset({str, int, float, bool, list, tuple, datetime, type(None)})
_PHRASES = {  # for the terms of msgspec's messages
    "`str`": "a string",
    "`int`": "an integer",
    "`float`": "a number",
    "`bool`": "true or false",
    "`array`": "a list",
    "`datetime`": "a datetime",
    "`object`": "an object",
    r"matching regex '\\S'": "that is not empty",
    r"matching regex '^[^\\0]*$'": "without a null character",
    "timezone component": "time zone",
}
_encode_json = msgspec.json.Encoder(enc_hook=str).encode


def define_field(default: Any, help: str, **metadata: Any) -> Any:
    """Return a dataclass field whose `help` describes its flag and its JSON key. A `type` overrides its annotation."""
    return field(default=default, metadata={"help": help, **metadata})


@cache
def derive_struct(record_type: type, **overrides: Any) -> Any:
    """Return a struct type with a dataclass's fields. `overrides` replaces their annotations by name."""
    specifications = []
    for each in fields(record_type):
        annotation = overrides.get(each.name, each.metadata.get("type", each.type))
        described = Annotated[annotation, Meta(description=each.metadata.get("help"))]  # type: ignore[valid-type]
        specifications.append((each.name, described, msgspec.NODEFAULT if each.default is MISSING else each.default))
    return msgspec.defstruct(record_type.__name__, specifications, forbid_unknown_fields=True, omit_defaults=True)


def validate(values: Any, struct_type: type[S], decode_hook: Callable[[type, Any], Any] | None = None) -> S:
    """Return a dict of built-in values as `struct_type`, or raise an error that names the field and its value."""
    try:
        struct = msgspec.convert(values, struct_type, builtin_types=(datetime,), dec_hook=decode_hook)
        _encode_json(struct)  # fails on a lone surrogate
    except msgspec.ValidationError as error:
        raise MentionError(_describe_error(str(error), values, struct_type)) from None
    except UnicodeEncodeError as error:
        name = next((name for name, value in values.items() if value is error.object), brief(error.object))
        raise MentionError(f"{name} is not valid Unicode at character {error.start}") from None
    return struct


def validate_arguments(struct_type: type[S], **arguments: Any) -> S:
    """Run `validate` on a Python caller's values, which may be NumPy or pandas objects, or any iterable."""
    converted = {
        name: value if type(value) in _BUILTIN_TYPES else _to_builtin(value) for name, value in arguments.items()
    }
    return validate(converted, struct_type)


def validate_fields(record: Any, sequence_type: type = list) -> None:
    """Validate a frozen dataclass, and replace its values with their built-in equivalents."""
    struct_type = derive_struct(type(record))  # type: ignore[arg-type]
    values = {name: getattr(record, name) for name in struct_type.__struct_fields__}
    for name, value in msgspec.structs.asdict(validate_arguments(struct_type, **values)).items():
        if value is not values[name]:
            object.__setattr__(record, name, sequence_type(value) if type(value) is list else value)


def _to_builtin(value: Any) -> Any:
    if isinstance(value, datetime) and value.tzinfo:
        return datetime.combine(value.date(), value.timetz())
    if isinstance(value, PathLike):
        return fspath(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str | bytes) else value


def _describe_error(message: str, values: Any, struct_type: type[Struct]) -> str:
    """Reword a message such as "Expected `int` >= 1 - at `$.k`" as "k must be an integer >= 1; got 0"."""
    cause, path = re.fullmatch(r"(?s)(.*?)(?: - at `\$\.?([\w.\[\]]*)`)?", message).groups("")  # type: ignore[union-attr]
    keys = [int(key) if key.isdecimal() else key for key in re.findall(r"\w+", path)]
    if cause.startswith("Invalid enum value"):
        choices = get_args(get_type_hints(struct_type)[path])
        cause = f"Expected one of {', '.join(choices)}"
    if not (expected := re.fullmatch(r"Expected (.*?)(?:, got `.*`)?", cause)):
        return f"{path}: {cause}" if path else cause
    requirement = reduce(lambda text, term: text.replace(*term), _PHRASES.items(), expected[1].replace(" | null", ""))
    return (
        f"{path or 'the body'} must be {requirement}; got {brief(reduce(lambda outer, key: outer[key], keys, values))}"
    )
