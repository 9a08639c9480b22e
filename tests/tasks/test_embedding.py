"""Vectors equal those of sentence-transformers, under both of its layouts, and long texts are read whole."""

import json
import shutil

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules

import uwaga
from tests.support import edit_json, perturb
from tests.tasks.encoders import SENTENCES, encoder, picture, prose, recorded, vit

LIMIT = 48
TEXTS = [*SENTENCES, "", "ŻÓŁĆ 🦊"]
PROMPTS = {"query": "Was the ", "document": "Most of the "}


def close(got, want):
    assert (got.dtype, got.shape) == (np.float32, want.shape)
    np.testing.assert_allclose(got, want, atol=2e-5)


@pytest.fixture(scope="module")
def bare(tmp_path_factory):
    encoder(folder := tmp_path_factory.mktemp("bare"))
    return folder


def sentence_model(bare, folder, *after, pooling="mean", include_prompt=True, **options):
    steps = [modules.Transformer(str(bare), max_seq_length=LIMIT), modules.Pooling(32, pooling, include_prompt)]
    model = SentenceTransformer(modules=[*steps, *map(perturb, after)], **options)
    model.save(str(folder), create_model_card=False)
    return model


@pytest.fixture(scope="module")
def saved(bare, tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    theirs = sentence_model(bare, folder, modules.Dense(32, 20), modules.Normalize(), prompts=PROMPTS)
    return folder, uwaga.load(folder), theirs


@pytest.fixture
def copy(saved, tmp_path):
    return shutil.copytree(saved[0], tmp_path / "copy")


@pytest.mark.parametrize("include_prompt", [True, False])
@pytest.mark.parametrize("pooling", ["cls", modules.Pooling.POOLING_MODES[::-1]])
def test_pooling(bare, tmp_path, pooling, include_prompt):
    options = {"prompts": PROMPTS, "default_prompt_name": "document"}
    theirs = sentence_model(bare, tmp_path, pooling=pooling, include_prompt=include_prompt, **options)
    ours = uwaga.load(tmp_path)
    close(ours.embed(TEXTS), theirs.encode(TEXTS))
    close(ours.embed(TEXTS, prompt="query"), theirs.encode(TEXTS, prompt_name="query"))
    close(ours.embed(TEXTS, prompt="Marta: "), theirs.encode(TEXTS, prompt="Marta: "))
    close(ours.embed(TEXTS, prompt=""), theirs.encode(TEXTS, prompt=""))


def test_every_module(bare, tmp_path):
    after = [
        modules.Dense(32, 24, activation_function=torch.nn.GELU(), use_residual=True),
        modules.Normalize(),
        modules.Dropout(),
        modules.LayerNorm(24),
        *(
            modules.Dense(24, 24, bias=False, activation_function=each(), use_residual=True)
            for each in (torch.nn.ReLU, torch.nn.SiLU, torch.nn.Sigmoid, torch.nn.Identity)
        ),
    ]
    theirs, ours = sentence_model(bare, tmp_path, *after, truncate_dim=10), uwaga.load(tmp_path)
    close(ours.embed(TEXTS), theirs.encode(TEXTS))
    close(ours.embed(TEXTS, normalize=True), theirs.encode(TEXTS, normalize_embeddings=True))


def test_the_older_layout(saved, copy):
    entries = json.loads((copy / "modules.json").read_text())
    for entry in entries:
        entry["type"] = f"sentence_transformers.models.{entry['type'].rpartition('.')[2]}"
    (copy / "modules.json").write_text(json.dumps(entries))
    pooling = {"word_embedding_dimension": 32, "pooling_mode_cls_token": False, "pooling_mode_max_tokens": True}
    (copy / "1_Pooling/config.json").write_text(json.dumps(pooling))
    (copy / "sentence_bert_config.json").write_text(json.dumps({"max_seq_length": 20, "do_lower_case": True}))
    torch.save(load_file(copy / "2_Dense/model.safetensors"), copy / "2_Dense/pytorch_model.bin")
    (copy / "2_Dense/model.safetensors").unlink()
    shutil.rmtree(copy / "3_Normalize")
    close(uwaga.load(copy).embed(TEXTS, truncate=True), SentenceTransformer(str(copy)).encode(TEXTS))


def test_normalize_and_shapes(saved):
    _, ours, theirs = saved
    raw = ours.embed(TEXTS, normalize=False)
    assert np.linalg.norm(raw, axis=1).min() > 1.1
    close(raw / np.linalg.norm(raw, axis=1, keepdims=True), theirs.encode(TEXTS))
    assert (ours.embed(TEXTS[0]).shape, ours.embed([]).shape) == ((20,), (0, 20))
    assert np.array_equal(ours.embed(np.array(TEXTS)), ours.embed(TEXTS))


@pytest.mark.parametrize("family", ["bert", "roberta"])
def test_a_plain_encoder_takes_the_mean(tmp_path, family):
    encoder(tmp_path, "ForMaskedLM", family)
    close(uwaga.load(tmp_path).embed(TEXTS), SentenceTransformer(str(tmp_path)).encode(TEXTS))


def test_long_texts(saved, monkeypatch):
    _, ours, theirs = saved
    texts = [f"{prose(60)} {end}" for end in ("harbour", "island")]
    close(cut := ours.embed(texts, prompt="query", truncate=True), theirs.encode(texts, prompt_name="query"))
    assert np.array_equal(*cut)
    assert not np.allclose(*ours.embed(texts), atol=1e-4)
    sent = recorded(ours, monkeypatch)
    got, passages = ours.embed(texts[0], prompt="query"), sent[0].passages
    lead, whole = ours.tokenizer.encode(PROMPTS["query"])[:-1], ours.tokenizer.encode(texts[0])
    assert len(passages) > 2
    assert all(len(each.tokens) == LIMIT and each.tokens[: len(lead)] == lead for each in passages)
    assert passages[-1].tokens[-20:] == whole[-20:]
    with torch.no_grad():
        pooled = theirs[0].auto_model(torch.tensor([each.tokens for each in passages]))[0].mean((0, 1))
        close(got, theirs[3](theirs[2]({"sentence_embedding": pooled}))["sentence_embedding"].numpy())


def test_saved_equals_loaded(saved, tmp_path):
    _, ours, theirs = saved
    ours.save(tmp_path)
    assert np.array_equal(uwaga.load(tmp_path).embed(TEXTS, prompt="query"), ours.embed(TEXTS, prompt="query"))
    close(SentenceTransformer(str(tmp_path)).encode(TEXTS), theirs.encode(TEXTS))


def test_the_engine_follows_the_network(saved):
    model = uwaga.load(saved[0])
    perturb(model.network, seed=1)
    assert not np.allclose(model.embed(TEXTS), saved[1].embed(TEXTS), atol=0.01)


@pytest.mark.parametrize("similarity", ["cosine", "dot", "euclidean", "manhattan"])
def test_semantic_search(bare, tmp_path, similarity):
    theirs = sentence_model(bare, tmp_path, prompts=PROMPTS, similarity_fn_name=similarity)
    want = theirs.similarity(theirs.encode_query("ferry"), theirs.encode_document(SENTENCES))[0]
    got = uwaga.load(tmp_path).rerank("ferry", iter(SENTENCES), top=3)
    assert [index for index, _ in got] == want.argsort(descending=True)[:3].tolist()
    assert [each.score for each in got] == pytest.approx(want.topk(3).values.tolist(), rel=1e-4)


@pytest.mark.parametrize(
    ("file", "changes", "message"),
    [
        ("1_Pooling/config.json", {"pooling_mode": "median"}, "'median' is not supported"),
        ("1_Pooling/config.json", {"pooling_mode": ["cls", "max"]}, "does not fit"),
        ("2_Dense/config.json", {"activation_function": "own.Tanh"}, "own.Tanh"),
        ("2_Dense/config.json", {"module_input_name": "token_embeddings"}, "only sentence_embedding"),
        ("config_sentence_transformers.json", {"default_prompt_name": "absent"}, "default_prompt_name"),
        ("sentence_bert_config.json", {"max_seq_length": 2}, "max_seq_length"),
        ("1_Pooling/config.json", None, "is missing"),
        ("2_Dense/model.safetensors", None, "is missing"),
        ("2_Dense/model.safetensors", b"cut", "damaged"),
        ("modules.json", {"type": "sentence_transformers.models.LSTM"}, "LSTM, which is not supported"),
        ("modules.json", {"type": "elsewhere.Dense"}, "elsewhere.Dense, which is not supported"),
        ("modules.json", {"type": "sentence_transformers.models.Pooling"}, "one Pooling"),
        ("modules.json", {"path": "../2_Dense"}, "directly beside it"),
        ("modules.json", {"path": ".."}, "directly beside it"),
        ("modules.json", {"path": "/2_Dense"}, "directly beside it"),
        ("modules.json", b"{}", "a list of modules"),
    ],
)
def test_nothing_is_guessed(copy, file, changes, message):
    if changes is None:
        (copy / file).unlink()
    elif isinstance(changes, bytes):
        (copy / file).write_bytes(changes)
    elif file == "modules.json":
        entries = json.loads((copy / file).read_text())
        entries[2] |= changes
        (copy / file).write_text(json.dumps(entries))
    else:
        edit_json(copy / file, **changes)
    with pytest.raises(uwaga.UwagaError, match=message):
        uwaga.load(copy).embed("ferry")


def test_a_module_is_not_followed_out_of_the_folder(copy, tmp_path):
    (copy / "2_Dense").symlink_to((copy / "2_Dense").rename(tmp_path / "outside"))
    with pytest.raises(uwaga.UwagaError, match="is a link"):
        uwaga.load(copy)


def test_images(tmp_path):
    theirs, processor = vit(tmp_path), transformers.ViTImageProcessorPil(size=32)
    ours, images = uwaga.load(tmp_path), [picture(seed=seed) for seed in range(6)]
    with torch.no_grad():
        close(ours.embed(images), theirs(**processor(images, return_tensors="pt"))[0][:, 0].numpy())
    with pytest.raises(uwaga.UwagaError, match="are for text"):
        ours.embed(images, prompt="query")
