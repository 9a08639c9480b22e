"""Seeded tiny encoders with tokenizers of the three kinds, for checking tasks against transformers."""

import string

import numpy as np
import transformers
from PIL import Image
from tokenizers import AddedToken, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

from tests.support import ENGLISH, perturb

CONTEXT = 64
SHAPE = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 2}
SENTENCES = ENGLISH.splitlines()
WORDS = sorted(set(ENGLISH.replace(".", "").replace(",", "").replace("?", "").split()))
COMMON = WORDS[::3] + [word for word in WORDS if len(word) > 4]  # the others take several tokens
LETTERS = [*string.ascii_letters, *string.digits, *string.punctuation, *"éżółć"]
BERT = {f"{name}_token": f"[{name.upper()}]" for name in ("pad", "unk", "cls", "sep", "mask")}
ROBERTA = {"cls_token": "<s>", "pad_token": "<pad>", "sep_token": "</s>", "unk_token": "<unk>", "mask_token": "<mask>"}


def prose(words, seed=0):
    return " ".join(np.random.default_rng(seed).choice(WORDS, words))


def _numbered(pieces):
    return {piece: at for at, piece in enumerate(dict.fromkeys(pieces))}


def word_pieces():
    pieces = _numbered([*BERT.values(), *LETTERS, *(f"##{each}" for each in LETTERS), *COMMON])
    tokenizer = Tokenizer(models.WordPiece(pieces, unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.BertNormalizer(lowercase=False)
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.BertPreTokenizer(), decoders.WordPiece()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    tokenizer.add_special_tokens([*BERT.values()])
    return tokenizer


def byte_pairs():
    spaced = [f"Ġ{word}" for word in WORDS]
    merges = list(dict.fromkeys((word[:at], word[at]) for word in spaced for at in range(1, min(len(word), 7))))
    pieces = _numbered([*ROBERTA.values(), *sorted(pre_tokenizers.ByteLevel.alphabet()), *map("".join, merges)])
    tokenizer = Tokenizer(models.BPE(pieces, merges))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    return _as_roberta(tokenizer)


def unigrams():
    pieces = _numbered([*ROBERTA.values(), "▁", *LETTERS, *(f"▁{word}" for word in COMMON)])
    tokenizer = Tokenizer(models.Unigram([(piece, -1.0) for piece in pieces], 3))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    return _as_roberta(tokenizer)


def _as_roberta(tokenizer):
    tokenizer.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0), add_prefix_space=False)
    tokenizer.add_special_tokens([AddedToken(each, lstrip=each == "<mask>") for each in ROBERTA.values()])
    return tokenizer


PIPELINES = {"bert": word_pieces, "roberta": byte_pairs, "xlm-roberta": unigrams}


def encoder(folder, head="", family="bert", labels=None, spare_ids=0, **settings):
    """Saves a model with a head such as "ForMaskedLM", and gives it and its tokenizer."""
    pipeline, names = PIPELINES[family](), ["input_ids", "attention_mask", *["token_type_ids"] * (family == "bert")]
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=pipeline, model_input_names=names, **(BERT if family == "bert" else ROBERTA)
    )
    settings = {**SHAPE, "vocab_size": len(tokenizer) + spare_ids, "max_position_embeddings": CONTEXT, **settings}
    if family != "bert":
        settings |= {"max_position_embeddings": CONTEXT + 2, "type_vocab_size": 1}
    tokenizer.save_pretrained(folder)
    return _saved(folder, head, family, labels, settings), tokenizer


def vit(folder, head="", labels=None, **settings):
    return _saved(folder, head, "vit", labels, {**SHAPE, "image_size": 32, "patch_size": 8, **settings})


def _saved(folder, head, family, labels, settings):
    config = transformers.AutoConfig.for_model(
        family, **settings, **({"id2label": dict(enumerate(labels))} if labels else {})
    )
    model = perturb(getattr(transformers, f"AutoModel{head}").from_config(config))
    model.save_pretrained(folder)
    return model


def picture(width=90, height=60, seed=0):
    return Image.fromarray(np.random.default_rng(seed).integers(256, size=(height, width, 3), dtype=np.uint8))


def same_labels(ours, theirs, tolerance=1e-5):
    """`theirs` is as transformers' pipelines give them."""
    assert [each.label for each in ours] == [each["label"] for each in theirs]
    np.testing.assert_allclose([each.score for each in ours], [each["score"] for each in theirs], atol=tolerance)


def recorded(model, monkeypatch):
    """Gives a list that gathers each Encoding that the model submits."""
    sent, submit = [], model.engine.submit
    monkeypatch.setattr(model.engine, "submit", lambda work: (sent.extend(work), submit(work)))
    return sent
