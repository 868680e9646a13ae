from dataclasses import replace
from functools import cache

import pytest

import mention_jax as mj
from mention_jax.data.directory import Directory, Profile
from tests.support import TINY_SETTINGS


@pytest.fixture(scope="session")
def get_model_directory(corpus, tmp_path_factory):
    """A function from a model's name to its directory, which tests must not modify. Each model is trained once.

    The training data is `corpus` and the profile of Quiet_One, a user without posts or mentions.
    """
    corpus = replace(corpus, directory=Directory({"Quiet_One": Profile("Zoë van Dijk", {"followers": 3})}))

    @cache
    def train_model(name):
        model_directory = tmp_path_factory.mktemp(name)
        mj.train(corpus, name, model_directory, quiet=True, **TINY_SETTINGS)
        return model_directory

    return train_model
