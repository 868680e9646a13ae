"""The markers that databases, spreadsheets and data frames write for a missing value."""

from functools import lru_cache

import pyarrow as pa
import pyarrow.compute as pc

# No user, channel or id has such a name.
SYMBOL_MARKERS = frozenset(
    {r"\N", r"\\N", "N/A", "n/a", "<NA>", "<null>", "<NULL>", "<nil>", "(null)", "(NULL)", "[null]", "[NULL]", "-nan"}
    | {"#N/A", "#NA", "#NULL!", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!", "#ERROR!", "#NV", "#N/D", "ᴺᵁᴸᴸ"}
)
# These can also be handles. Spellings that no program writes, such as Nan, na and none, are not markers.
WORD_MARKERS = frozenset({"NULL", "Null", "null", "NA", "NaN", "NAN", "nan", "NaT", "None", "nil", "undefined"})
MARKERS = SYMBOL_MARKERS | WORD_MARKERS
EMPTY = frozenset({""})


def replace_with_null(strings: pa.ChunkedArray, values: frozenset[str]) -> pa.ChunkedArray:
    if strings.null_count == len(strings):
        return strings
    is_match = pc.is_in(strings, _build_value_set(values))
    return pc.if_else(is_match, pa.scalar(None, strings.type), strings) if pc.any(is_match).as_py() else strings


def find_values(strings: pa.ChunkedArray, values: frozenset[str]) -> set[str]:
    """Return the `values` that occur in `strings`."""
    return set(pc.unique(strings.filter(pc.is_in(strings, _build_value_set(values)))).to_pylist())


@lru_cache(64)
def _build_value_set(values: frozenset[str]) -> pa.Array:
    return pa.array(values, pa.large_string())
