import pytest
from hypothesis import given
from hypothesis import strategies as st

from uwaga.text.sentences import pieces, sentences

TEXTS = st.lists(st.sampled_from([*' \n\t.,?"(。東🦊\u2028', "\r\n", "Mr.", "The", "ferry", " left. "])).map("".join)


@given(text=TEXTS, language=st.sampled_from(["en", "de", "ja", "ROMANCE"]), most=st.integers(1, 20))
def test_nothing_is_lost_and_every_piece_fits(text, language, most):
    found = list(sentences(text, language))
    assert "".join(found) == text
    assert all(len(each.strip().splitlines()) <= 1 for each in found)
    cut = list(pieces(text, lambda piece: len(piece) <= most))
    assert "".join(cut) == text
    assert max(map(len, cut)) <= most


def test_where_it_cuts():
    assert list(sentences("Mr. Ng paid $3.50. Did he?\nMenu", "en")) == ["Mr. Ng paid $3.50. ", "Did he?\n", "Menu"]
    assert list(pieces("one two three, four five six", lambda piece: len(piece) < 20)) == [
        "one two three, ",
        "four five six",
    ]


@pytest.mark.parametrize(
    "wanted",
    [
        ['She said: "I am tired. ', "We left. ", 'Go home." ', "(It was late. ", "Very late.) ", "He went."],
        ['He bought a 5" nail. ', "We left. ", '"Why?" she asked, of the 6" one.'],
        ["I bought the ASP.NET book at a.com/Index.HTML?Id=3 today. ", "It is good."],
        ["「雨だ。", "帰ろう。」", "「はい。」"],
    ],
)
def test_it_cuts_within_quotes_and_never_within_a_word(wanted):
    assert list(sentences("".join(wanted), "en")) == wanted
