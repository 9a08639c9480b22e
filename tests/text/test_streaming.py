import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import byte_tokenizer, piece_tokenizer, tokenizer_files
from uwaga.text import TextStream, read_tokenizer

BYTES, PIECES = (read_tokenizer(tokenizer_files(each())) for each in (byte_tokenizer, piece_tokenizer))
TEXTS = st.lists(
    st.sampled_from(["🦊", "한국", "é", " upon", " a", " ", "time", "<s>", "\n", "\ufffdo"]), min_size=1
).map("".join)


def streamed(tokenizer, ids, before=(), stops=()):
    stream, pieces = TextStream(tokenizer, before, stops), []
    for token in ids:
        pieces.append(stream.push(token))
        if stream.stopped:
            break
    return [*pieces, stream.finish()]


@pytest.mark.parametrize("tokenizer", [BYTES, PIECES])
@given(prompt=TEXTS, text=TEXTS)
def test_pieces_join_to_the_whole_text(tokenizer, prompt, text):
    before, ids = tokenizer.encode(f"O{prompt}"), tokenizer.encode(f"O{prompt}{text}")
    if ids[: len(before)] == before:
        pieces = streamed(tokenizer, ids[len(before) :], before)
        assert tokenizer.decode(before) + "".join(pieces) == tokenizer.decode(ids)
    assert "".join(streamed(tokenizer, ids)) == tokenizer.decode(ids)


def test_a_continuation_keeps_its_first_space_and_a_reply_drops_it():
    before, ids = PIECES.encode("Once upon"), PIECES.encode("a time")
    assert "".join(streamed(PIECES, ids, before)) == " a time"
    assert "".join(streamed(PIECES, ids)) == "a time"


@pytest.mark.parametrize("tokenizer", [BYTES, PIECES])
def test_an_end_in_the_middle_of_a_character(tokenizer):
    assert "".join(streamed(tokenizer, tokenizer.encode("🦊 한국")[:-1])) == "🦊 한"


def test_a_prompt_that_ends_in_the_middle_of_a_character():
    ids = BYTES.encode("żółw")
    assert "".join(streamed(BYTES, ids[2:], ids[:2])) == "żółw"


@pytest.mark.parametrize(
    ("text", "stops", "want"),
    [
        ("go END HERE now", ["END HERE"], "go "),
        ("why?\nbecause", ["\n"], "why?"),
        ("the END", ["END HERE"], "the END"),
        ("END HER, END HERE", ["END HERE"], "END HER, "),
        ("aaab", ["aab"], "a"),
        ("a 한국 b", ["b", "국"], "a 한"),
    ],
)
def test_stop_strings(text, stops, want):
    assert "".join(streamed(BYTES, BYTES.encode(text), stops=stops)) == want


def test_only_a_possible_match_is_held_back():
    assert streamed(BYTES, BYTES.encode("aENDx")[1:], stops=["END HERE"]) == ["a", "", "", "ENDx", ""]
