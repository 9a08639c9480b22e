"""Data files as examples for transformers, made in the usual way. `size` is the real tokens that a network reads."""

import json
from pathlib import Path

import torch
from torch.nn.utils.rnn import pad_sequence

UNSCORED = -100


def _lines(file):
    return Path(file).read_text(encoding="utf-8").removesuffix("\n").split("\n")


def sentences(file):
    """The words and the tags of each sentence of a CoNLL file."""
    blocks = Path(file).read_text(encoding="utf-8").strip("\n").split("\n\n")
    return [[*zip(*(line.split("\t") for line in block.split("\n")), strict=True)] for block in blocks]


def tags_of(file):
    return sorted({tag for _, tags in sentences(file) for tag in tags})


def first_subwords(tokenizer, words, limit):
    """The ids, and where each word starts among them. A word that the tokenizer drops starts nowhere."""
    encoding = tokenizer(list(words), is_split_into_words=True, truncation=True, max_length=limit)
    owners = encoding.word_ids()
    return encoding["input_ids"], {word: owners.index(word) for word in set(owners) - {None}}


def tag(tokenizer, config, limit, file):
    for words, tags in sentences(file):
        ids, starts = first_subwords(tokenizer, words, limit)
        labels = [UNSCORED] * len(ids)
        for word, start in starts.items():
            labels[start] = config.label2id[tags[word]]
        yield {"input_ids": ids, "labels": labels, "size": len(ids)}


def classify(tokenizer, config, limit, file):
    for text, label in (line.split("\t") for line in _lines(file)[1:]):
        ids = tokenizer(text, truncation=True, max_length=limit)["input_ids"]
        yield {"input_ids": ids, "labels": config.label2id[label], "size": len(ids)}


def seq2seq(tokenizer, config, limit, sources, targets):
    for pair in zip(_lines(sources), _lines(targets), strict=True):
        source, target = tokenizer([text.strip() for text in pair], truncation=True, max_length=limit)["input_ids"]
        yield {"input_ids": source, "labels": target, "size": len(source) + len(target)}


def chat(tokenizer, config, limit, file):
    """The loss is on the answer and its end token. The last id is only a target, so there may be one over the limit."""
    for row in map(json.loads, _lines(file)):
        asked = row["instruction"] + (f"\n\n{row['context']}" if row["context"].strip() else "")
        turns = [{"role": "user", "content": asked}]
        prompt = tokenizer.apply_chat_template(turns, add_generation_prompt=True, return_dict=False)
        answer = [*tokenizer(row["response"], add_special_tokens=False)["input_ids"], tokenizer.eos_token_id]
        if answer := answer[: max(limit + 1 - len(prompt), 0)]:
            ids = prompt + answer
            yield {"input_ids": ids, "labels": [UNSCORED] * len(prompt) + answer, "size": len(ids) - 1}


def padded(examples):
    """To the longest of the batch. The mask hides the padding, so its id does not matter."""
    ids, labels = ([torch.tensor(each[key]) for each in examples] for key in ("input_ids", "labels"))
    return {
        "input_ids": pad_sequence(ids, True),
        "attention_mask": pad_sequence([torch.ones_like(each) for each in ids], True),
        "labels": pad_sequence(labels, True, UNSCORED) if labels[0].ndim else torch.stack(labels),
        "size": sum(each["size"] for each in examples),
    }
