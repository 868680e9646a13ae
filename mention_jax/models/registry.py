"""The models by name. A model's module, and with it JAX, loads only when the model is used."""

from collections.abc import Iterable, Mapping
from dataclasses import Field, fields
from importlib import import_module
from typing import TYPE_CHECKING, Any

from mention_jax.errors import MentionError
from mention_jax.models.au_hmnn.settings import MemoryNetworkSettings
from mention_jax.models.baselines.settings import FactorGraphSettings
from mention_jax.models.cmpmf.settings import CmpmfSettings
from mention_jax.models.live_hmnn.settings import LiveSettings
from mention_jax.models.settings import Settings, TopicSettings

if TYPE_CHECKING:
    from mention_jax.models.base import Model

DEFAULT_MODEL = "live-hmnn"
MODELS: dict[str, tuple[str, str, type[Settings]]] = {
    "live-hmnn": ("live_hmnn.model", "LiveHmnn", LiveSettings),
    "au-hmnn": ("au_hmnn.model", "AuHmnn", MemoryNetworkSettings),
    "u-hmnn": ("au_hmnn.model", "UHmnn", MemoryNetworkSettings),
    "u-mnn": ("au_hmnn.model", "UMnn", MemoryNetworkSettings),
    "cmpmf": ("cmpmf.model", "Cmpmf", CmpmfSettings),
    "tr-cmpmf": ("cmpmf.model", "TrCmpmf", CmpmfSettings),
    "ua-cmpmf": ("cmpmf.model", "UaCmpmf", CmpmfSettings),
    "ps-cmpmf": ("cmpmf.model", "PsCmpmf", CmpmfSettings),
    "ss-cmpmf": ("cmpmf.model", "SsCmpmf", CmpmfSettings),
    "pmf": ("cmpmf.model", "Pmf", CmpmfSettings),
    "pmpr": ("baselines.pmpr", "Pmpr", FactorGraphSettings),
    "car": ("baselines.car", "Car", TopicSettings),
    "a-uuttm": ("baselines.a_uuttm", "AUuttm", TopicSettings),
    "frequency": ("baselines.rules", "Frequency", Settings),
    "random": ("baselines.rules", "Random", Settings),
    "recency": ("baselines.rules", "Recency", Settings),
}


def _get_entry(name: str) -> tuple[str, str, type[Settings]]:
    if not isinstance(name, str) or name not in MODELS:
        raise MentionError(f"unknown model {name!r}; choose from {', '.join(MODELS)}")
    return MODELS[name]


def get_model_class(name: str) -> "type[Model[Any]]":
    module, attribute, _ = _get_entry(name)
    return getattr(import_module(f"mention_jax.models.{module}"), attribute)


def get_setting_fields(names: Iterable[str] = MODELS) -> dict[str, Field[Any]]:
    return {each.name: each for name in reversed(list(names)) for each in fields(_get_entry(name)[2])}


def find_unused_settings(names: Iterable[str], given: Mapping[str, Any]) -> list[str]:
    return sorted(given.keys() - get_setting_fields(names).keys() - {"published"})


def build_settings(name: str, given: Mapping[str, Any]) -> Settings:
    """Return the model's settings. Those of other models are ignored, so one set of flags can serve a comparison."""
    if unknown := find_unused_settings(MODELS, given):
        raise MentionError(f"unknown setting {unknown[0]!r}; {name} takes {', '.join(get_setting_fields([name]))}")
    return _get_entry(name)[2].from_values(given)
