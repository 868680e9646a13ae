from typing import get_args

import numpy as np
import pytest

from mention_jax.features import schema
from mention_jax.features.schema import Feature, Layout
from mention_jax.models.live_hmnn.lists import Inputs, allocate_inputs, occlude_labels
from mention_jax.models.live_hmnn.settings import LiveSettings
from mention_jax.persistence.migrations import migrate_weights


def test_the_order_shapes_and_formats_of_features_match_stored_weights():
    assert [
        [(feature.name, feature.shape, feature.since) for feature in layout.features] for layout in schema.LAYOUTS
    ] == [
        [
            ("interactions", (8, 9), 1),
            ("term_statistics", (3, 5), 1),
            ("knn", (5, 3, 2), 1),
            ("name_matches", (3,), 1),
            ("parent", (2,), 1),
            ("user_totals", (2,), 1),
            ("phrases", (3, 3, 5), 2),
            ("peers", (2, 3), 2),
            ("conversation", (12,), 3),
            ("graph", (7,), 3),
            ("recent_posts", (3, 7), 3),
            ("paced_knn", (2, 3), 3),
        ],
        [("embedding_cosines", (2, 5), 2), ("topic_cosines", (2, 5), 3), ("profile", (2, 6), 3)],
        [("post_properties", (16,), 1), ("post_overlaps", (3,), 2)],
        [("word_counts", (8,), 2)],
        [("word_totals", (8,), 2), ("word_concentrations", (8,), 2), ("word_properties", (5,), 2)],
        [
            ("draft_counts", (5,), 1),
            ("draft_flags", (3,), 1),
            ("paces", (8,), 3),
            ("sizes", (5,), 3),
            ("habits", (13,), 3),
        ],
    ]


def test_a_layout_derives_columns_masks_and_labels():
    layout = Layout(
        Feature("matrix", (2, 2), groups={"time": np.s_[:, 1]}, labels={"shared": 0}),
        Feature("vector", (2,), groups={"time": 0, "ties": ...}, labels={"shared": [1]}, since=3),
    )
    assert {name: columns.tolist() for name, columns in layout.columns.items()} == {
        "matrix": [[0, 1], [2, 3]],
        "vector": [4, 5],
    }
    assert layout.column_formats.tolist() == [1, 1, 1, 1, 3, 3]
    assert layout.label_columns["shared"].tolist() == [0, 1, 5]
    assert layout.build_mask("time").tolist() == [1, 0, 1, 0, 0, 1]
    assert layout.build_mask("ties").tolist() == [1, 1, 1, 1, 0, 0]


@pytest.mark.parametrize(
    ("without", "expected"),
    [
        ("nothing", [0, 0, 0, 0, 0, 0]),
        ("memories", [108, 0, 19, 0, 0, 0]),
        ("words", [0, 0, 0, 8, 16, 0]),
        ("time", [160, 6, 5, 6, 12, 8]),
        ("ties", [92, 20, 2, 2, 4, 0]),
        ("circles", [7, 20, 0, 1, 2, 0]),
    ],
)
def test_the_number_of_columns_that_an_ablation_zeroes(without, expected):
    assert [(layout.build_mask(without) == 0).sum() for layout in schema.LAYOUTS] == expected


def test_every_group_is_a_value_of_the_without_setting():
    groups = {group for layout in schema.LAYOUTS for feature in layout.features for group in feature.groups}
    assert groups | {"nothing"} == set(get_args(LiveSettings.__dataclass_fields__["without"].metadata["type"]))


def test_every_candidate_column_but_the_totals_has_exactly_one_label():
    layout = schema.CANDIDATE_FEATURES
    labeled_columns = [column for columns in layout.label_columns.values() for column in columns]
    assert sorted([*labeled_columns, *layout.columns["user_totals"]]) == list(range(layout.width))
    assert set(schema.WORD_COUNTS.label_columns) <= set(layout.label_columns)


def test_occlusion_zeroes_one_applicable_label_in_each_copy():
    copies = Inputs(*(array[0] for array in allocate_inputs(1)))
    column = schema.CANDIDATE_FEATURES.columns["term_statistics"][0, 0]
    copies.features[:, column] = copies.affinities[:, 0] = copies.word_counts[:] = 1
    assert occlude_labels(copies) == ["they use the draft's words", "how close their circles are to the author's"]
    assert copies.features[:4, column].tolist() == [1, 0, 1, 1]
    assert copies.affinities[:4].any(1).tolist() == [True, True, False, True]
    assert copies.word_counts[:3, 0].tolist() == [[1] * 8, [0] * 3 + [1] * 5, [1] * 8]


@pytest.mark.parametrize(("block_widths", "local_count"), [((3, 4), 2), ((3,), 2), ((3, 3, 1), 2), ((3, 3), 5)])
def test_blocks_that_differ_from_the_schema_raise(block_widths, local_count):
    blocks = (np.zeros((2, 3), np.float32),) * 2
    schema.validate_blocks.py_func(blocks, (3, 3), 2)
    with pytest.raises(RuntimeError, match="differ in shape from CANDIDATE_FEATURES"):
        schema.validate_blocks.py_func(blocks, block_widths, local_count)


def test_migration_from_format_1_inserts_zero_rows_for_newer_columns():
    row_counts = {"base": 125, "signals.kernel": 248, "context.kernel": 256, "slots.kernel": 16, "signals.bias": 4}
    weights = migrate_weights(1, "live-hmnn", {name: np.ones(count, np.float32) for name, count in row_counts.items()})
    candidate_rows = [1] * 124 + [0] * (schema.CANDIDATE_FEATURES.width - 124)
    assert weights["base"].tolist() == [*candidate_rows, 1]
    assert weights["signals.kernel"].tolist() == candidate_rows * 2 + [0] * 32
    assert weights["context.kernel"].tolist() == candidate_rows * 2 + [1] * 8 + [0] * 26
    assert weights["slots.kernel"].tolist() == [1] * 16 + [0] * 3
