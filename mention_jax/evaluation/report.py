"""Formats results as Markdown, CSV or LaTeX."""

import csv
import re
import unicodedata
from collections.abc import Mapping, Sequence
from io import StringIO
from typing import Any

from mention_jax.errors import MentionError

TABLE_FORMATS = ("markdown", "csv", "latex")
# An underscore between two letters or digits is not emphasis, and "<0" starts no tag.
_MARKDOWN_SYNTAX = re.compile(r"[\\`*\[\]|&~$]|<(?!0\.001$)|(?<![^\W_])_|_(?![^\W_])")
_LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {character: f"{{{character}}}" for character in "[*"}  # after a row's end, these would be arguments of \\
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
)
_COLUMN_TITLES = {
    "hits@1": "Hits@1",
    "hits@3": "Hits@3",
    "hits@5": "Hits@5",
    "precision": "Precision",
    "recall": "Recall",
    "f1": "F",
}
PROTOCOL_NOTES = {
    "live": "Live protocol: ranked from earlier posts only; an answer that was not retrieved is a miss.",
    "paper": "Paper protocol: a random split, and the answer is always among the candidates.",
}


def format_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Return a Markdown table with aligned columns, so that it is also readable in a terminal."""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    lines = [header, ["-" * width for width in widths], *rows]
    return "\n".join("| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines)


def format_interval(result: Mapping[str, Any], metric: str) -> str:
    low, high = result["intervals"][metric]
    return f"{result[metric]:.3f} ({low:.3f} to {high:.3f})"


def format_p_value(p_value: float) -> str:
    return "<0.001" if p_value < 0.001 else f"{p_value:.3f}"


def format_metrics(results: Sequence[Mapping[str, Any]], format: str = "markdown") -> str:
    """Return the results of `evaluate` as a table in one of TABLE_FORMATS. CSV has one number in each cell."""
    if format not in TABLE_FORMATS:
        raise MentionError(f"format must be one of {', '.join(TABLE_FORMATS)}; got {format!r}")
    if format == "csv":
        return _format_csv(results)
    header, rows = _tabulate(list(map(_build_display_row, results)))
    if format == "latex":
        return _format_latex(header, rows)
    return format_table(list(map(escape_markdown, header)), [list(map(escape_markdown, row)) for row in rows])


def escape_markdown(text: str) -> str:
    return _MARKDOWN_SYNTAX.sub(r"\\\g<0>", text)


def _tabulate(records: Sequence[Mapping[str, Any]]) -> tuple[list[str], list[list[Any]]]:
    header = list({title: None for record in records for title in record})
    return header, [[record.get(title, "") for title in header] for record in records]


def _build_display_row(result: Mapping[str, Any]) -> dict[str, str]:
    row = {
        "Model": sanitize_text(result["model"]),
        "Queries": f"{result['queries']:,}",
        "MRR (95% interval)": format_interval(result, "mrr"),
        **{title: f"{result[metric]:.3f}" for metric, title in _COLUMN_TITLES.items()},
    }
    if "spread" in result:
        row |= {"Seeds": str(len(result["seeds"])), "SD of MRR": f"{result['spread']['mrr']:.3f}"}
    if comparison := result.get("comparison"):
        row[f"MRR minus {sanitize_text(comparison['baseline'])}"] = f"{comparison['mrr']['difference']:+.3f}"
        row["p (Holm)"] = format_p_value(comparison["mrr"]["adjusted_p_value"])
    return row


def _format_csv(results: Sequence[Mapping[str, Any]]) -> str:
    header, rows = _tabulate(list(map(_build_csv_row, results)))
    output = StringIO()
    csv.writer(output, lineterminator="\n").writerows([header, *rows])
    return output.getvalue().removesuffix("\n")


def _build_csv_row(result: Mapping[str, Any]) -> dict[str, Any]:
    row = {"model": _escape_formula(result["model"]), "queries": result["queries"]}
    for metric, (low, high) in result["intervals"].items():
        row |= {metric: result[metric], f"{metric}_low": low, f"{metric}_high": high}
        row |= {f"{metric}_sd": result["spread"][metric]} if "spread" in result else {}
    for metric, test in result.get("comparison", {}).items():
        if metric == "baseline":
            row[metric] = _escape_formula(test)
        else:
            row |= {f"{metric}_{key}": test[key] for key in ("difference", "p_value", "adjusted_p_value")}
    return row


def _escape_formula(text: str) -> str:
    """Return `text` on one line, after an apostrophe if a spreadsheet would run it as a formula."""
    line = sanitize_text(text)
    return f"'{line}" if line.startswith(("=", "+", "-", "@")) else line


def _format_latex(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Return a `tabular` environment that needs no package."""
    title_line, *lines = (
        " & ".join(cell.translate(_LATEX_ESCAPES) for cell in row) + r" \\" for row in (header, *rows)
    )
    begin = rf"\begin{{tabular}}{{l{'r' * (len(header) - 1)}}}"
    return "\n".join([begin, r"\hline", title_line, r"\hline", *lines, r"\hline", r"\end{tabular}"])


def sanitize_text(text: str) -> str:
    """Return untrusted `text` on one line, with control characters replaced by spaces."""
    return " ".join(
        "".join(" " if unicodedata.category(character) == "Cc" else character for character in text).split()
    )


def truncate_text(text: str, length: int = 80) -> str:
    line = sanitize_text(text[: 4 * length])
    return line if len(line) <= length else f"{line[:length]}..."
