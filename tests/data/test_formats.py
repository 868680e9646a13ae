from pathlib import Path

import pytest

import mention_jax as mj
from tests.data.export_builders import write_files, write_zip

TABLE = "author,time,text\nann,2024-01-01,hi @bob\n"
TELEGRAM_MESSAGE = {"id": 1, "type": "message", "date": "2024-01-01T10:00:00", "from": "Ann", "text": "hi"}


def test_hidden_files_and_directories_are_listed_as_unread(tmp_path):
    files = {"a.csv": TABLE, "b/.c.csv": TABLE, ".cache/d.csv": TABLE, ".cache/e.csv": TABLE, ".DS_Store": b"\0"}
    for path in (write_files(tmp_path / "posts", files), write_zip(tmp_path / "posts.zip", files)):
        corpus = mj.read_corpus(path)
        assert (len(corpus), set(map(Path, corpus.unread_files))) == (1, {path / "b/.c.csv", path / ".cache"})


def test_hidden_file_is_read_by_its_own_path(tmp_path):
    with pytest.raises(mj.MentionError, match=r"\.a\.csv is hidden"):
        mj.read_corpus(write_files(tmp_path, {".a.csv": TABLE}))
    assert len(mj.read_corpus(tmp_path / ".a.csv")) == 1


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.xlsx", b"PK\3\4\0", "workbook.*save the sheet as CSV"),
        ("a.xls", b"\xd0\xcf\x11\xe0\0", "workbook.*save the sheet as CSV"),
        ("result.json", {"name": "dev", "messages": [TELEGRAM_MESSAGE]}, "Telegram.*convert"),
        ("messages.html", "<html><title>Exported Data</title>", "Telegram.*as JSON"),
        ("_chat.txt", "[13.01.24, 09:30:00] Ann: hi\n", "WhatsApp.*convert"),
        ("chat.txt", "1/13/24, 9:30\u202fAM - Ann: hi\n", "WhatsApp.*convert"),
    ],
)
def test_unsupported_format_error_says_how_to_convert(tmp_path, name, content, cause):
    directory = write_files(tmp_path / "export", {name: content})
    for path in (directory, directory / name, write_zip(tmp_path / "export.zip", {name: content})):
        for columns in (None, {"author": "from"}):
            with pytest.raises(mj.MentionError, match=cause):
                mj.read_corpus(path, columns=columns)
    assert mj.read_corpus(write_files(directory, {"b.csv": TABLE})).unread_files == [str(directory / name)]
