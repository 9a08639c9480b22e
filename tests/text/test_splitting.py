"""A text's own tokens, the frame around them, and its words."""

from itertools import pairwise
from unittest.mock import Mock

import pytest

from tests.tasks.encoders import PIPELINES, SENTENCES
from uwaga.text import literal
from uwaga.text.pipeline import PipelineTokenizer


@pytest.fixture(params=PIPELINES)
def pair(request):
    return PipelineTokenizer(PIPELINES[request.param](), {}), PIPELINES[request.param]()


def test_frames_equal_the_pipelines(pair):
    ours, theirs = pair
    first, second = (each.ids for each in ours.split(SENTENCES[:2]))
    one, two, both = ours.frame(1), ours.frame(2), theirs.encode(*SENTENCES[:2])
    assert one.before + first + one.after == theirs.encode(SENTENCES[0]).ids
    assert two.before + first + two.between + second + two.after == both.ids
    assert two.pair_types(len(first), len(second)) == both.type_ids
    assert ours.size == theirs.get_vocab_size()


@pytest.mark.parametrize("text", ["a [SEP] b </s> [MASK] <mask>", "[UNK] <unk>"])
@pytest.mark.parametrize("places", [False, True])
def test_control_tokens_stay_text(pair, text, places):
    ours, _ = pair
    ids = ours.split([SENTENCES[0], text], places)[1].ids
    assert ours.control_ids.isdisjoint(ids)
    assert ours.decode(ids).replace(" ", "") == text.replace(" ", "")


def test_only_the_masks_between_parts_count(pair):
    ours, theirs = pair
    ids, masks = ours.split_masked(["The ", " left ", "."])
    assert ids == theirs.encode(f"The {ours.mask} left {ours.mask}.", add_special_tokens=False).ids
    assert [ids[at] for at in masks] == [theirs.token_to_id(ours.mask)] * 2
    ids, masks = ours.split_masked(["[SEP] </s> The ", " left"])
    assert [at for at, token in enumerate(ids) if token in ours.control_ids] == masks != []


def test_a_long_text_gives_the_same_through_the_call_that_lets_other_threads_run(pair, monkeypatch):
    ours, text = pair[0], f"{SENTENCES[0]} [SEP] </s> 東 harbour"

    def read():
        return ours.split([text])[0].ids, ours.split([text], True), ours.encode_literal(text), ours.split_masked([text])

    want = read()
    monkeypatch.setattr(literal, "LONG_TEXT", 0)
    for owner in (ours._literal, ours):
        owner._pipeline = Mock(wraps=owner._pipeline, **{"encode.side_effect": AssertionError})
    assert read() == want


def test_words(pair):
    text = "🦊  Nobody (żółć),\n Rene\u0301 東 harbour."
    split = pair[0].split([text], places=True)[0]
    starts = [token for token in range(len(split.ids) + 1) if split.starts_word(text, token)]
    words = [text[slice(*split.characters(text, *each))] for each in pairwise(starts)]
    assert [word for word in words if word] == [
        "🦊",
        "Nobody",
        "(",
        "żółć",
        ")",
        ",",
        "Rene\u0301",
        "東",
        "harbour",
        ".",
    ]
