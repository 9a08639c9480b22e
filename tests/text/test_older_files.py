"""Tokenizers that come without a tokenizer.json give transformers' ids, and text never turns into control tokens."""

import json

import pytest
from transformers import AutoTokenizer, MarianTokenizer

from tests.support import BART_CNN, ENGLISH, GERMAN, GPT1, NEO, T5_SMALL, marian_folder
from uwaga.checkpoint import files
from uwaga.checkpoint.hub import locate
from uwaga.text import TextStream, read_tokenizer

TEXTS = [*ENGLISH.splitlines(), *GERMAN.splitlines(), "Zażółć  gęślą, Dr. O'Neil's 3.5% 東京 🦊"]


def read(folder, *left_out):
    contents = {
        name: (folder / name).read_bytes()
        for name in files.TOKENIZER
        if (folder / name).exists() and name not in left_out
    }
    return read_tokenizer(contents, json.loads((folder / "config.json").read_text())["model_type"])


@pytest.mark.parametrize("left_out", [None, "tokenizer.json"])
@pytest.mark.parametrize(
    ("name", "marked"),
    [
        (T5_SMALL, "The <extra_id_0> walks in <extra_id_1> park"),
        (BART_CNN, "The<mask> walks</s>"),
        ("dslim/bert-base-NER", "The [MASK] Walks"),
        ("distilbert/distilbert-base-uncased-finetuned-sst-2-english", "The [MASK] Walks"),
    ],
)
def test_published_files(name, marked, left_out):
    ours, theirs = read(locate(name, weights=False), left_out), AutoTokenizer.from_pretrained(name)
    for text in [*TEXTS, marked]:
        assert ours.encode(text) == theirs(text).input_ids, text
    assert ours.decode(ours.encode(TEXTS[0])).lower() == TEXTS[0].lower()


@pytest.mark.large
@pytest.mark.parametrize("left_out", [(), ("tokenizer.json",), ("tokenizer.json", "tokenizer_config.json")])
@pytest.mark.parametrize("name", [GPT1, NEO])
def test_a_decoders_files_encode_and_stream_from_any_token(name, left_out):
    """GPT-1 marks the ends of words, so the space before a token depends on the one before it."""
    ours, theirs = read(locate(name, weights=False), *left_out), AutoTokenizer.from_pretrained(name)
    for text in TEXTS:
        ids = ours.encode(text)
        assert ids == theirs(text).input_ids, text
        assert ours.decode(ids) == theirs.decode(ids, skip_special_tokens=True)
        for cut in range(len(ids)):
            stream, before = TextStream(ours, ids[:cut]), ours.decode(ids[:cut]).rstrip("\ufffd")
            assert before + "".join(map(stream.push, ids[cut:])) == ours.decode(ids)


@pytest.mark.parametrize("left_out", [None, "tokenizer.json"])
@pytest.mark.parametrize(("name", "lost"), [(T5_SMALL, "<<<<<{}"), (BART_CNN, "")])
def test_control_tokens_stay_text_and_lost_characters_are_counted(name, lost, left_out):
    tokenizer, text = read(locate(name, weights=False), left_out), "a </s> b <mask> <extra_id_0> <unk> c < {d}"
    encoded, frame = tokenizer.encode_literal(text), tokenizer.encode("")
    assert [token for token in encoded.ids if token in tokenizer.control_ids - {tokenizer.unknown_id}] == frame
    assert encoded.lost == lost
    assert tokenizer.decode(encoded.ids).split() == "".join(each for each in text if each not in lost).split()
    assert tokenizer.encode_literal(TEXTS[0]) == (tokenizer.encode(TEXTS[0]), "")
    assert tokenizer.decode([*encoded.ids, 60_000]) == tokenizer.decode(encoded.ids)


@pytest.mark.filterwarnings("ignore:Recommended")
@pytest.mark.parametrize("separate", [False, True])
def test_marian_has_a_piece_model_for_each_side(tmp_path, separate):
    folder = marian_folder(tmp_path, ENGLISH, GERMAN, separate, marks=[">>de<<"])
    ours, theirs = read(folder), MarianTokenizer.from_pretrained(folder)
    for text in [*TEXTS, ">>de<< The ferry"]:
        assert ours.encode(text) == theirs(text).input_ids
    for text in GERMAN.splitlines():
        ids, stream = ours.encode(text, target=True), TextStream(ours)
        assert ids == theirs(text_target=text).input_ids != ours.encode(text)
        assert ours.decode(ids) == "".join(map(stream.push, ids)) == text
    encoded = ours.encode_literal(">>de<< the 東京 </s>")
    assert {ours.end_id, ours.language_ids["de"]}.isdisjoint(encoded.ids[:-1])
    assert encoded.lost == ">><<東京</>"
