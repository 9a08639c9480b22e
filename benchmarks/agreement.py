"""Whether uwaga translates as transformers does, and whether summarising in parts is as good as cutting."""

import json

from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

import uwaga
from benchmarks.report import table
from uwaga.evaluation.summaries import rouge

T5, FLAN, BART = "google-t5/t5-small", "google/flan-t5-small", "facebook/bart-large-cnn"
SENTENCES, BATCH = 200, 20


def translations(english, threads):
    """By token ids, in float32."""
    lines, rows = sorted(english.splitlines()[:SENTENCES], key=len), []
    prompts = [f"translate English to German: {line}" for line in lines]
    for name in (T5, FLAN):
        ours, shares = uwaga.load(name, threads=threads), []
        theirs, tokenizer = AutoModelForSeq2SeqLM.from_pretrained(name), AutoTokenizer.from_pretrained(name)
        for beams in (1, 4):
            wanted = []
            for at in range(0, len(prompts), BATCH):
                inputs = tokenizer(prompts[at : at + BATCH], return_tensors="pt", padding=True)
                wanted += theirs.generate(**inputs, num_beams=beams, max_new_tokens=128)[:, 1:].tolist()
            found = (each.tokens for each in ours.generate(prompts, beams=beams, max_tokens=128))
            equal = sum(tokens == padded[: len(tokens)] for tokens, padded in zip(found, wanted, strict=True))
            shares.append(f"{equal} of {len(prompts)}")
        rows.append([name, *shares])
    table(["outputs equal to transformers'", "greedy", "4 beams"], rows)


def summaries(lines, threads):
    """On the articles that are past each model's context, in int8, against the best of each one's references."""
    articles, rows = [json.loads(line) for line in lines.splitlines()], []
    for name, prefix in ((T5, "summarize: "), (BART, "")):
        model, tokenizer = uwaga.load(name, precision="int8", threads=threads), AutoTokenizer.from_pretrained(name)
        room = model.config.context - len(tokenizer(prefix.strip()).input_ids)
        whole, cut, references = [], [], []
        for each in articles:
            places = tokenizer(each["article"].strip(), add_special_tokens=False, return_offsets_mapping=True)
            if len(places.input_ids) > room:
                whole.append(each["article"].strip())
                cut.append(
                    whole[-1][: places.offset_mapping[room - 1][0]]
                )  # a token short, so it fits however it splits
                references.append([each["summary"], *each["other_summaries"]])
        for way, texts in (("in parts", whole), ("cut", cut)):
            scores = rouge(zip(model.summarize(texts), references, strict=True))
            rows.append([f"{name}, {way}", str(len(texts)), *(f"{scores[f'rouge{kind}']:.2f}" for kind in "12L")])
    table(["articles past the context", "count", "ROUGE-1", "ROUGE-2", "ROUGE-L"], rows)
