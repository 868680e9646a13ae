from datetime import UTC, datetime

import numpy as np
import pytest

import mention_jax as mj
from mention_jax.models.registry import build_settings
from tests.support import START


class Timestamp(datetime):
    """A subclass, as pandas has."""


@pytest.mark.parametrize("make_handles", [list, tuple, iter, np.array, lambda handles: dict.fromkeys(handles).keys()])
def test_handles_may_come_in_any_iterable(make_handles):
    draft = mj.Draft("", "ann", candidates=make_handles(["bob", "cy"]), exclude=make_handles(["dee"]))
    assert (draft.candidates, draft.exclude) == (("bob", "cy"), ("dee",))
    assert mj.Post("p", "ann", START, "", make_handles(["bob"])).mentions == ["bob"]


def test_numpy_and_pandas_values_become_built_in_values():
    post = mj.Post(np.str_("p"), "ann", Timestamp(2024, 1, 1, tzinfo=UTC), "", private=np.True_)
    assert [(type(value), value) for value in (post.id, post.time, post.private)] == [
        (str, "p"),
        (datetime, START),
        (bool, True),
    ]
    settings = build_settings("au-hmnn", {"dim": np.int64(8), "l2": 1})
    assert (type(settings.dim), type(settings.l2)) == (int, float)


def test_a_post_does_not_share_its_list_with_the_caller():
    mentions = ["bob"]
    post = mj.Post("p", "ann", START, "", mentions)
    mentions.append("cy")
    assert post.mentions == ["bob"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"dim": True}, "dim must be an integer; got True"),
        ({"dim": 0}, "dim must be an integer >= 1; got 0"),
        ({"l2": float("nan")}, "l2 must be a number >= 0.0; got nan"),
        ({"l2": float("inf")}, "l2 must be a number <= .*; got inf"),
        ({"loss": "other"}, "loss must be one of listwise, pointwise; got 'other'"),
        ({"learn_ws": "false"}, "learn_ws must be true or false; got 'false'"),
    ],
)
def test_an_invalid_setting_is_named_with_its_value(settings, message):
    with pytest.raises(mj.MentionError, match=message):
        build_settings("au-hmnn", settings)
