"""A checkpoint's tokenizer. The pipeline in tokenizer.json decides, whatever class the other files name."""

import json
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, Self

import tokenizers

from uwaga.errors import UwagaError, whole
from uwaga.text.literal import LiteralEncoder, strings_in
from uwaga.text.template import ChatTemplate, Message, checked_messages

NAMED_TOKENS = ("bos_token", "eos_token", "unk_token", "pad_token", "sep_token", "cls_token", "mask_token")
TOKEN_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")


class Tokenizer:
    """Never changes once made, so threads may share it."""

    def __init__(self, pipeline: tokenizers.Tokenizer, settings: Mapping[str, Any]) -> None:
        self._pipeline = pipeline
        pipeline.no_truncation()
        pipeline.no_padding()
        self._named = {name: _content(settings[name]) for name in NAMED_TOKENS if settings.get(name)}
        _add_tokens(pipeline, settings, self._named.values())
        self._templates = settings.get("chat_template")
        self.control_ids = frozenset(at for at, token in pipeline.get_added_tokens_decoder().items() if token.special)
        self.end_id: int | None = pipeline.token_to_id(self._named["eos_token"]) if "eos_token" in self._named else None

    @classmethod
    def from_files(cls, files: Mapping[str, bytes], family: str = "") -> Self | None:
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
                return cls(tokenizers.Tokenizer.from_str(files[name].decode("utf-8-sig")), settings)
            name, label = "vocab.json or merges.txt", settings.get("tokenizer_class") or family
            if label in ("gpt2", "GPT2Tokenizer", "GPT2TokenizerFast") and {"vocab.json", "merges.txt"} <= files.keys():
                return cls(_gpt2_pipeline(files, settings), _gpt2_tokens(files) | settings)
        except Exception as error:  # the tokenizers library raises nothing narrower
            raise UwagaError(f"the checkpoint's {name} is cut off or damaged: {error}") from error
        return None

    def encode(self, text: str) -> list[int]:
        """Ids, with the start token if the tokenizer adds one. Control tokens written in the text count as such."""
        return self._encode(text, framed=True)

    def decode(self, ids: Iterable[int], keep_control: bool = False) -> str:
        """Ids that the tokenizer lacks, as in a padded vocabulary, give no text."""
        if not isinstance(ids := ids.tolist() if hasattr(ids, "tolist") else ids, Iterable):
            raise UwagaError(f"decode takes a list of token ids, not {type(ids).__name__}")
        checked = [whole("a token id", token, 0, 2**32 - 1) for token in ids]
        return str(self._pipeline.decode(checked, skip_special_tokens=not keep_control))

    def spell(self, ids: Sequence[int]) -> str:
        """The text of ids that are known to be sound, control tokens included."""
        return str(self._pipeline.decode(ids, skip_special_tokens=False))

    def controls_among(self, texts: Iterable[str]) -> frozenset[int]:
        """The ids of those texts that spell a control token."""
        return self.control_ids.intersection(self._pipeline.token_to_id(_unicode(text)) for text in texts)

    def encode_chat(self, messages: Sequence[Message], tools: Sequence[Mapping[str, Any]] | None = None) -> list[int]:
        """The prompt for the assistant's next turn. Only the template emits control tokens, never a message."""
        content = {"messages": checked_messages(messages), "tools": tools}
        if any(not self.control_ids.isdisjoint(self._encode(text, framed=False)) for text in strings_in(content)):
            return self._literal.encode(self._template.render, content)
        return self._encode(self._template.render(content), framed=False)

    def _encode(self, text: str, framed: bool) -> list[int]:
        return list(self._pipeline.encode(_unicode(text), add_special_tokens=framed).ids)

    @cached_property
    def _template(self) -> ChatTemplate:
        if not self._templates:
            raise UwagaError("this model has no chat template, so it was not trained to chat; use generate")
        return ChatTemplate(self._templates, self._named)

    @cached_property
    def _literal(self) -> LiteralEncoder:
        return LiteralEncoder(self._pipeline)


def _unicode(text: object) -> str:
    if not isinstance(text, str):
        raise UwagaError(f"only a string can be encoded, not {type(text).__name__}")
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise UwagaError(f"the text is not valid Unicode at character {error.start}; was it read as UTF-8?") from error
    return text


def _content(token: str | Mapping[str, Any]) -> str:
    return token if isinstance(token, str) else str(token["content"])


def _gpt2_tokens(files: Mapping[str, bytes]) -> dict[str, Any]:
    added = json.loads(files.get("added_tokens.json", b"{}"))
    listed = {at: {"content": content} for content, at in added.items()}
    return {"bos_token": "<|endoftext|>", "eos_token": "<|endoftext|>", "added_tokens_decoder": listed}


def _gpt2_pipeline(files: Mapping[str, bytes], settings: Mapping[str, Any]) -> tokenizers.Tokenizer:
    """From the two files that GPT-2 was published with, which are all that many older saves have."""
    lines = files["merges.txt"].decode("utf-8-sig").splitlines()
    merges = [tuple(line.split(" ")) for line in lines if line and not line.startswith("#version")]
    pipeline = tokenizers.Tokenizer(tokenizers.models.BPE(json.loads(files["vocab.json"]), merges))
    pipeline.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(bool(settings.get("add_prefix_space")))
    pipeline.decoder = tokenizers.decoders.ByteLevel()
    if settings.get("add_bos_token"):
        start = _content(settings.get("bos_token", "<|endoftext|>"))
        framing = tokenizers.processors.TemplateProcessing([start, "$A"], None, [(start, pipeline.token_to_id(start))])
        pipeline.post_processor = framing
    return pipeline


def _add_tokens(pipeline: tokenizers.Tokenizer, settings: Mapping[str, Any], named: Iterable[str]) -> None:
    """Takes in the tokens that only tokenizer_config.json lists, or marks as special."""
    listed = sorted((int(at), token) for at, token in settings.get("added_tokens_decoder", {}).items())
    for at, token in listed:
        if pipeline.id_to_token(at) is None and at == pipeline.get_vocab_size():
            flags = {flag: token[flag] for flag in TOKEN_FLAGS if flag in token}
            pipeline.add_tokens([tokenizers.AddedToken(token["content"], **flags)])
    special = {*named, *(token["content"] for _, token in listed if token.get("special"))}
    for key in ("additional_special_tokens", "extra_special_tokens"):
        more = settings.get(key) or []
        special.update(map(_content, more.values() if isinstance(more, Mapping) else more))
    added = {token.content: token for token in pipeline.get_added_tokens_decoder().values()}
    known = (added.get(name, name) for name in sorted(special) if pipeline.token_to_id(name) is not None)
    pipeline.add_special_tokens([token for token in known if isinstance(token, str) or not token.special])
