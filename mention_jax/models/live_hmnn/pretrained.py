"""The weights that the package ships, which `experiments/pretrain.py` reproduces. docs/pretrained.md is their card."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from mention_jax.features.embedding_refresh import WEIGHT_KEYS
from mention_jax.models.base import Weights
from mention_jax.models.live_hmnn.calibration import Calibration
from mention_jax.training.task import Params

PRETRAINED_PATH = Path(__file__).with_name("pretrained.npz")


class SharedWeights(NamedTuple):
    """The weights that belong to no user and no word, and so suit any community."""

    params: Params
    calibration: Calibration

    @classmethod
    def from_weights(cls, weights: Weights) -> "SharedWeights":
        params = {name: array for name, array in weights.items() if name not in (*Calibration._fields, *WEIGHT_KEYS)}
        return cls(unflatten_dict(params, "."), Calibration(*(weights[name] for name in Calibration._fields)))

    @classmethod
    def from_file(cls, path: Path = PRETRAINED_PATH) -> "SharedWeights":
        with np.load(path, allow_pickle=False) as archive:
            return cls.from_weights(dict(archive))

    def to_weights(self) -> Weights:
        return flatten_dict(self.params, sep=".") | self.calibration._asdict()
