"""What exports and the users table record about people. All names are made up."""

import json

import pytest

import mention_jax as mj
from mention_jax.data.directory import Membership, Profile


@pytest.fixture
def slack_export(tmp_path):
    names = {"display_name": "Annie", "real_name": "Ann Lee"}
    message = [{"type": "message", "user": "U1", "ts": "1700000000.000100", "text": "hi <@U2>"}]
    files = {
        "users.json": [
            {"id": "U1", "name": "ann", "real_name": "Ann Lee", "profile": names},
            {"id": "U2", "name": "bob", "deleted": True},
            {"id": "U3", "name": "deploy", "is_bot": True},
        ],
        "channels.json": [{"id": "C1", "name": "general", "members": ["U1", "U3", "U9"]}],
        "groups.json": [{"id": "G1", "name": "payroll", "members": ["U1", "U2"]}],
        "general/2023-11-14.json": message,
        "payroll/2023-11-14.json": message,
    }
    for name, records in files.items():
        (path := tmp_path / "export" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(records))
    return tmp_path / "export"


def test_a_slack_export_fills_the_directory(slack_export):
    directory = mj.read_corpus(slack_export).directory
    assert directory.profiles == {
        "ann": Profile("Annie", aliases=("Ann Lee",)),
        "bob": Profile(is_active=False),
        "deploy": Profile(is_bot=True),
    }
    assert directory.memberships == {"general": Membership(("ann", "deploy"))}
    assert mj.read_corpus(slack_export, private=True).directory.memberships["payroll"] == Membership(
        ("ann", "bob"), True
    )


def test_a_users_table_adds_to_an_exports_profiles_and_reactivates_nobody(slack_export, tmp_path):
    rows = [
        "Handle;Display Name;Real name;Aliases;Bot;Is Active",
        "bob;Bobby;Bob Ito;B, Bobs;;",
        "cy;;Cy Diaz;;YES;no",
        "ann;;;;;",
    ]
    (tmp_path / "users.csv").write_text("\n".join(rows))
    assert mj.read_corpus(slack_export, users=tmp_path / "users.csv").profiles == {
        "ann": Profile("Annie", aliases=("Ann Lee",)),
        "bob": Profile("Bobby", aliases=("Bob Ito", "B", "Bobs"), is_active=False),
        "cy": Profile("Cy Diaz", is_bot=True, is_active=False),
        "deploy": Profile(is_bot=True),
    }


def test_a_status_that_is_not_a_boolean_is_an_error(slack_export, tmp_path):
    (tmp_path / "users.csv").write_text("handle,deactivated\nann,maybe\n")
    with pytest.raises(mj.MentionError, match="deactivated must be true or false, not 'maybe'"):
        mj.read_corpus(slack_export, users=tmp_path / "users.csv")
