import json

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

import mention_jax as mj
from mention_jax.data.platforms import github_markdown
from tests.data.export_builders import make_github_comment, read_files


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("_@cy look_ and __ask @dee__, **@eve** ~~@fay~~ snake_@gil", ["cy", "dee", "eve", "fay"]),
        ("1. Deploy\n\n    @cy runs it\n\n        @dee", ["cy"]),
        ("On 2 June support wrote:\n> done\n\n@cy agreed?", ["cy"]),
        ("On 2 June, Al <al@example.org> wrote:\n> @dee\n\n@cy agreed?", ["cy"]),
        ("@cy\n\n-----Original Message-----\nFrom: Al\n\n@dee", ["cy"]),
        ("> quoted\nlazy @dee\n\n@cy", ["cy"]),
        ("- > @dee\n- ```\n\n  @dee\n  ```\n\n@cy", ["cy"]),
        ("````\n```\n\n@dee\n````\n@cy", ["cy"]),
        ("[@dee] [ask @dee][1] ![@dee](a.png) [@cy]\n\n[@dee]: /a\n[1]: /b", ["cy"]),
        ('<details>\n<summary title="@dee">@cy</summary>\n<blockquote>\n\n@dee\n\n</blockquote>', ["cy"]),
        ("\\`x @cy \\` www.example.org/?user=@dee", ["cy"]),
        ("a | b\n-|-\n`x | @cy`", ["cy"]),
    ],
)
def test_mentions_follow_markdown_structure(tmp_path, body, expected):
    (post,) = read_files(tmp_path, {"a.json": [make_github_comment(1, body)]})
    assert post.mentions == expected


def test_title_markup_does_not_extend_into_body(tmp_path):
    (post,) = read_files(tmp_path, {"a.json": [make_github_comment(1, "ask @cy", title="@dee: <pre> is unstyled")]})
    assert (post.text, post.mentions) == ("@dee: <pre> is unstyled\n\nask @cy", ["dee", "cy"])


@seed(0)
@settings(max_examples=300, deadline=None)
@given(
    st.lists(
        st.sampled_from(
            [
                " @cy ",
                "@dee ",
                "\n",
                "\n\n",
                "`",
                "```",
                "`x`",
                "\n```\nx\n```\n",
                "\\",
                "> ",
                "- ",
                "    ",
                "<!--",
                "-->",
                "<pre>",
                "[",
                "](a)",
                "word ",
                "# ",
            ]
        )
    )
)
def test_parsing_selected_blocks_equals_parsing_whole_text(pieces):
    text = "".join(pieces)
    if candidates := github_markdown.find_candidates(text):
        expected = github_markdown._parse_mentions(text, 0, len(text), candidates)
        assert github_markdown.filter_mentions(text, candidates) == expected


@pytest.mark.parametrize("separator", ["", ","])
@pytest.mark.parametrize("name", ["a.json", "a.jsonl"])
def test_error_response_after_open_array_reports_stopped_download(tmp_path, separator, name):
    content = json.dumps([make_github_comment(1, "x")])[:-1] + separator + '{"message": "rate limit", "status": "403"}'
    with pytest.raises(mj.MentionError, match=r"stopped early.*rate limit"):
        read_files(tmp_path, {name: content})


@seed(0)
@settings(max_examples=30, deadline=None)
@given(
    st.sampled_from([{"private": True}, {"visibility": "private"}, {"private": False, "visibility": "internal"}]),
    st.booleans(),
    st.sampled_from([(1, "ann"), (2, "helper[bot]"), None]),
    st.permutations(range(4)),
    st.booleans(),
)
def test_private_repository_record_is_never_public(tmp_path_factory, repository, is_pull, user, order, private):
    url = "https://api.github.com/repos/acme/secret"
    visibility = {"base": {"repo": repository}} if is_pull else {"repository": repository}
    records = [
        make_github_comment(1, "secret", user, title="t", issue_url=f"{url}/issues/1", **visibility),
        make_github_comment(2, "secret", issue_url=f"{url.replace('acme', 'Acme')}/issues/2"),
        make_github_comment(3, "secret", issue_url="", pull_request_url=f"{url}/pulls/3"),
        make_github_comment(4, "open", repository={"private": False, "visibility": "public"}),
    ]
    files = {f"{position}.json": [records[index]] for position, index in enumerate(order)}
    corpus = read_files(tmp_path_factory.mktemp("github"), files, private=private)
    assert [post.text for post in corpus if not post.private] == ["open"]
    assert (len(corpus) > 1) == private
