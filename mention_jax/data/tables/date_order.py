"""Infer the order of day, month and year from all the numeric dates of a column."""

import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, date, datetime

from mention_jax.data.tables.time_fields import expand_year
from mention_jax.errors import MentionError

_ORDERS = {"day first": (2, 1, 0), "month first": (2, 0, 1), "year first": (0, 1, 2)}  # indexes of year, month and day
_HINT = "write dates as 2024-01-31"


def resolve_dates(texts: Iterable[str], date_examples: list[str]) -> dict[str, date]:
    """Return the date of each valid text. `date_examples` has the texts of earlier batches, and is updated in place."""
    dates, groups = dict[str, date](), defaultdict[str, dict[str, dict[str, date]]](dict)
    for text in dict.fromkeys((*date_examples, *texts)):
        candidates = list_candidate_dates(text)
        if candidates and text[:4].isdecimal():
            dates[text] = candidates["year first"]
        elif candidates:
            groups[text.lstrip("0123456789")[0]][text] = candidates
    for separator, group in groups.items():
        order = _infer_order(group, is_dotted=separator == ".")
        dates |= {text: candidates[order] for text, candidates in group.items()}
    date_examples[:] = [text for group in groups.values() for text in group]
    return dates


def list_candidate_dates(text: str) -> dict[str, date]:
    """Return the date that `text` denotes in each order in which it is valid."""
    numbers, candidates = re.findall(r"\d+", text), {}
    for order, indexes in _ORDERS.items():
        year, month, day = (numbers[index] for index in indexes)
        with suppress(ValueError):
            if len(month) <= 2 and len(day) <= 2:
                candidates[order] = date(expand_year(year), int(month), int(day))
    return candidates


def _infer_order(group: dict[str, dict[str, date]], is_dotted: bool) -> str:
    orders, example = list(_ORDERS), ""
    for text, candidates in group.items():
        remaining = [order for order in orders if order in candidates]
        if not remaining:
            raise MentionError(f"dates mix two orders, as in {example!r} and {text!r}; {_HINT}")
        if remaining != orders:
            orders, example = remaining, text
    if "year first" in orders and len(orders) > 1:
        # Days mistaken for two-digit years scatter the dates over many years, some of them in the future.
        years = {order: {candidates[order].year for candidates in group.values()} for order in orders}
        orders = [order for order in orders if max(years[order]) <= datetime.now(UTC).year + 1] or orders
        min_year_count = min(len(years[order]) for order in orders)
        orders = [order for order in orders if len(years[order]) < 2 * min_year_count]
    if is_dotted and "day first" in orders:
        return "day first"
    for text, candidates in group.items():
        if len({candidates[order] for order in orders}) > 1:
            raise MentionError(f"the date {text!r} is ambiguous: it could be {' or '.join(orders)}; {_HINT}")
    return orders[0]
