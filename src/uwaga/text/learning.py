"""Tokenizers for new models, as the files that they are saved with: learned from texts, or taken from another model.

A learned one starts from the 256 bytes (Radford et al. 2019), so it can spell anything.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import tokenizers
from tokenizers import decoders, models, pre_tokenizers, processors, trainers

from uwaga.errors import UwagaError
from uwaga.text.pipeline import PipelineTokenizer

Files = dict[str, bytes]

BYTES = sorted(pre_tokenizers.ByteLevel.alphabet())
SENTINELS = tuple(f"<extra_id_{number}>" for number in range(100))  # T5's, each for one gap in a text


class Controls(NamedTuple):
    """The control tokens of a kind of model, and how they frame one text and a pair."""

    named: Mapping[str, str]
    single: str = "$A"
    pair: str = "$A $B:1"
    others: Sequence[str] = ()

    @property
    def tokens(self) -> list[str]:
        return [*self.named.values(), *self.others]


DECODER = Controls({"eos_token": "</s>"})
ENCODER_DECODER = Controls({"pad_token": "<pad>", "eos_token": "</s>"}, "$A </s>", "$A </s> $B </s>")
ENCODER = Controls(
    {f"{name}_token": f"[{name.upper()}]" for name in ("pad", "cls", "sep", "mask")},
    "[CLS] $A [SEP]",
    "[CLS] $A [SEP] $B:1 [SEP]:1",
)


def characters(texts: Iterable[str], controls: Controls) -> Files:
    """One token for each character of the texts. Any other is spelled in bytes."""
    seen: set[str] = set()
    for text in texts:
        if not text.isascii():
            seen.update(text)
    as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    spellings = (as_bytes.pre_tokenize_str(character)[0][0] for character in sorted(seen))
    merges = list(dict.fromkeys((each[:at], each[at]) for each in spellings for at in range(1, len(each))))
    pieces = [*BYTES, *map("".join, merges)]
    pipeline = tokenizers.Tokenizer(models.BPE({piece: at for at, piece in enumerate(pieces)}, merges))
    pipeline.pre_tokenizer = as_bytes
    return _finished(pipeline, controls)


def byte_pairs(texts: Iterable[str], controls: Controls, size: int) -> Files:
    """Up to `size` tokens, by merging the commonest pair again and again (Sennrich et al. 2016)."""
    if size < (least := len(BYTES) + len(controls.tokens)):
        raise UwagaError(f"the bytes and control tokens alone need a vocabulary of {least}, not {size}; raise it")
    pipeline = tokenizers.Tokenizer(models.BPE())
    pipeline.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    options = {"min_frequency": 2, "show_progress": False, "initial_alphabet": BYTES, "max_token_length": 64}
    pipeline.train_from_iterator(texts, trainers.BpeTrainer(vocab_size=size - len(controls.tokens), **options))
    return _finished(pipeline, controls)


def borrowed(tokenizer: PipelineTokenizer, end: object, closes: bool) -> Files:
    """`end` is the id that its model's config.json gives, since GPT-2's tokenizer names no end token.

    Unless it `closes`, nothing is added after a text: a decoder would take that for the end of every prompt.
    """
    (pipeline, settings), frame = tokenizer.portable(), tokenizer.frame(1)
    if ends := [each for each in (end, *frame.after) if isinstance(each, int) and each in tokenizer.control_ids]:
        settings.setdefault("eos_token", tokenizer.spell(ends[:1]))
    if not closes and frame.after:
        opening = [(pipeline.id_to_token(token), token) for token in frame.before]
        pipeline.post_processor = processors.TemplateProcessing([*(each for each, _ in opening), "$A"], None, opening)
    return _files(pipeline, settings)


def _finished(pipeline: tokenizers.Tokenizer, controls: Controls) -> Files:
    """The mask takes in the space before it, which is part of the word that it hides."""
    mask = controls.named.get("mask_token")
    pipeline.add_special_tokens(
        [tokenizers.AddedToken(each, lstrip=each == mask, normalized=False) for each in controls.tokens]
    )
    framing = [(each, pipeline.token_to_id(each)) for each in controls.tokens if each in controls.pair]
    pipeline.post_processor = processors.TemplateProcessing(controls.single, controls.pair, framing)
    pipeline.decoder = decoders.ByteLevel()
    return _files(pipeline, controls.named)


def _files(pipeline: tokenizers.Tokenizer, settings: Mapping[str, Any]) -> Files:
    """Naming the plain class keeps transformers from choosing one by the model's family."""
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", **settings}
    if "cls_token" in settings:
        settings["model_input_names"] = ["input_ids", "token_type_ids", "attention_mask"]
    return {"tokenizer.json": pipeline.to_str().encode(), "tokenizer_config.json": json.dumps(settings).encode()}
