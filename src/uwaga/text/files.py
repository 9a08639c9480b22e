"""Makes a tokenizer from whichever of its files a checkpoint has."""

import json
from collections.abc import Mapping
from typing import Any

import tokenizers
from tokenizers import decoders, models, normalizers, pre_tokenizers, processors

from uwaga.errors import UwagaError
from uwaga.text.pipeline import PipelineTokenizer
from uwaga.text.tokenizer import Tokenizer, content

Files = Mapping[str, bytes]
BART_TOKENS = {
    "bos_token": "<s>",
    "eos_token": "</s>",
    "unk_token": "<unk>",
    "pad_token": "<pad>",
    "mask_token": "<mask>",
}
BERT_TOKENS = {f"{name}_token": f"[{name.upper()}]" for name in ("unk", "sep", "pad", "cls", "mask")}


def read_tokenizer(files: Files, family: str = "") -> Tokenizer | None:
    """From the contents of a checkpoint's files. None if they describe no tokenizer that we read."""
    name = "tokenizer_config.json"
    try:
        settings = {**json.loads(files.get(name, b"{}"))}
        if (name := "special_tokens_map.json") in files and "added_tokens_decoder" not in settings:
            settings |= json.loads(files[name])
        if (name := "chat_template.jinja") in files:
            settings["chat_template"] = files[name].decode("utf-8-sig")
        if (name := "additional_chat_templates/tool_use.jinja") in files:
            sources = {"default": settings.get("chat_template"), "tool_use": files[name].decode("utf-8-sig")}
            settings["chat_template"] = [{"name": key, "template": text} for key, text in sources.items()]
        if (name := "tokenizer.json") in files:
            return PipelineTokenizer(tokenizers.Tokenizer.from_str(files[name].decode("utf-8-sig")), settings)
        kind = str(settings.get("tokenizer_class") or family).removesuffix("Fast").removesuffix("Tokenizer").lower()
        for kinds, needed, make in OLDER:
            if kind in kinds and files.keys() >= set(needed):
                name = " or ".join(needed)
                added = json.loads(files.get("added_tokens.json", b"{}"))
                return make(
                    files, {"added_tokens_decoder": {at: {"content": each} for each, at in added.items()}} | settings
                )
    except Exception as error:  # the libraries raise nothing narrower
        raise UwagaError(f"the checkpoint's {name} is cut off or damaged: {error}") from error
    return None


def _pairs(files: Files, **options: str) -> tokenizers.Tokenizer:
    lines = files["merges.txt"].decode("utf-8-sig").splitlines()
    merges = [tuple(line.split(" ")) for line in lines if line and not line.startswith("#version")]
    return tokenizers.Tokenizer(models.BPE(json.loads(files["vocab.json"]), merges, **options))


def _byte_pairs(files: Files, settings: Mapping[str, Any]) -> tokenizers.Tokenizer:
    pipeline = _pairs(files)
    pipeline.pre_tokenizer = pre_tokenizers.ByteLevel(bool(settings.get("add_prefix_space")))
    pipeline.decoder = decoders.ByteLevel()
    return pipeline


def _with_id(pipeline: tokenizers.Tokenizer, token: Any) -> tuple[str, int]:
    return content(token), pipeline.token_to_id(content(token))


def _gpt1(files: Files, settings: dict[str, Any]) -> Tokenizer:
    settings = {"unk_token": "<unk>"} | settings
    pipeline = _pairs(files, unk_token=content(settings["unk_token"]), end_of_word_suffix="</w>")
    pipeline.normalizer = normalizers.BertNormalizer(lowercase=True)
    pipeline.pre_tokenizer, pipeline.decoder = pre_tokenizers.BertPreTokenizer(), decoders.BPEDecoder("</w>")
    return PipelineTokenizer(pipeline, settings)


def _gpt2(files: Files, settings: dict[str, Any]) -> Tokenizer:
    pipeline, settings = (
        _byte_pairs(files, settings),
        dict.fromkeys(("bos_token", "eos_token"), "<|endoftext|>") | settings,
    )
    if settings.get("add_bos_token"):
        start = _with_id(pipeline, settings["bos_token"])
        pipeline.post_processor = processors.TemplateProcessing([start[0], "$A"], None, [start])
    return PipelineTokenizer(pipeline, settings)


def _bart(files: Files, settings: dict[str, Any]) -> Tokenizer:
    pipeline, settings = _byte_pairs(files, settings), BART_TOKENS | settings
    end, start = (_with_id(pipeline, settings[name]) for name in ("eos_token", "bos_token"))
    pipeline.post_processor = processors.RobertaProcessing(end, start, add_prefix_space=False)
    pipeline.add_special_tokens([tokenizers.AddedToken(content(settings["mask_token"]), lstrip=True)])
    return PipelineTokenizer(pipeline, settings)


def _bert(files: Files, settings: dict[str, Any]) -> Tokenizer:
    words, settings = files["vocab.txt"].decode("utf-8-sig").removesuffix("\n").split("\n"), BERT_TOKENS | settings
    vocabulary = {word.removesuffix("\r"): at for at, word in enumerate(words)}
    pipeline = tokenizers.Tokenizer(models.WordPiece(vocabulary, unk_token=content(settings["unk_token"])))
    pipeline.normalizer = normalizers.BertNormalizer(
        handle_chinese_chars=settings.get("tokenize_chinese_chars", True),
        strip_accents=settings.get("strip_accents"),
        lowercase=settings.get("do_lower_case", True),
    )
    pipeline.pre_tokenizer, pipeline.decoder = pre_tokenizers.BertPreTokenizer(), decoders.WordPiece()
    pipeline.post_processor = processors.BertProcessing(
        *(_with_id(pipeline, settings[name]) for name in ("sep_token", "cls_token"))
    )
    return PipelineTokenizer(pipeline, settings)


def _marian(files: Files, settings: dict[str, Any]) -> Tokenizer:
    from uwaga.text.pieces import PieceTokenizer

    names = ("vocab.json", "target_vocab.json" if settings.get("separate_vocabs") else "vocab.json")
    return PieceTokenizer.marian(
        [files["source.spm"], files["target.spm"]], [json.loads(files[name]) for name in names], settings
    )


def _t5(files: Files, settings: dict[str, Any]) -> Tokenizer:
    from uwaga.text.pieces import PieceTokenizer

    return PieceTokenizer.t5(files["spiece.model"], settings)


OLDER = (  # the files that tokenizers were published with before tokenizer.json
    (["openai-gpt", "openaigpt"], ["vocab.json", "merges.txt"], _gpt1),
    (["gpt2", "gpt_neo", "gpt_bigcode"], ["vocab.json", "merges.txt"], _gpt2),
    (["bart", "roberta"], ["vocab.json", "merges.txt"], _bart),
    (["bert", "distilbert", "electra"], ["vocab.txt"], _bert),
    (["marian"], ["source.spm", "target.spm", "vocab.json"], _marian),
    (["t5", "mt5"], ["spiece.model"], _t5),
)
