"""Models saved in each released format, on synthetic posts, must rank as they did. Never regenerate them."""

import json

import pytest

import mention_jax as mj
from mention_jax.persistence.manifest import FORMAT_VERSION
from tests.support import ROOT

MODEL_DIRECTORIES = sorted(manifest.parent for manifest in (ROOT / "tests/stored").glob("format-*/*/model.json"))


def test_the_current_format_has_stored_models():
    assert any(directory.parent.name == f"format-{FORMAT_VERSION}" for directory in MODEL_DIRECTORIES)


@pytest.mark.parametrize(
    "directory", MODEL_DIRECTORIES, ids=lambda directory: f"{directory.parent.name}/{directory.name}"
)
def test_a_stored_model_gives_the_scores_it_gave(directory):
    expected = json.loads((directory / "expected.json").read_text())
    recommender = mj.load(directory)
    suggestions = recommender.recommend(**expected["draft"], k=99)
    assert recommender.model.history.size == expected["posts"]
    assert {each.user: each.score for each in suggestions} == pytest.approx(expected["scores"], rel=1e-2, abs=1e-4)
