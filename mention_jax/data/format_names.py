"""The values of `--format`, separate from the readers so that `--help` does not import them."""

TABLE_FORMATS = ("parquet", "jsonl", "csv", "tsv")
PLATFORM_FORMATS = (
    "twitter-archive",
    "discord",
    "mastodon",
    "bluesky",
    "weibo",
    "twitter-v1",
    "twitter-v2",
    "github",
    "slack",
    "aminer",
    "git",
    "twitter-table",
)
