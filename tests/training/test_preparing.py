"""From files and options to examples: tasks, columns, the held-out slice, lengths, and the corpus on disk."""

import csv
import json
import re
import tracemalloc
from collections import Counter

import numpy as np
import pytest
import torch
import transformers

import uwaga
from tests import support
from tests.support import ENGLISH, GERMAN, edit_json, error
from tests.training import lessons
from tests.training.lessons import built, encoder_folder, everything, saved, sequences, small
from uwaga import UwagaError
from uwaga.text import read_tokenizer
from uwaga.training import corpus
from uwaga.training.preparing import prepare

PAIRS = list(zip(ENGLISH.splitlines(), GERMAN.splitlines(), strict=True))
DOLLY = [{"instruction": a, "response": b, "category": "qa"} for a, b in PAIRS]


def tuned(folder, model, data, **options):
    """With the data as its own held-out rows, so that all of it is in both."""
    return prepare(model=model, data=data, folder=folder / "corpus", **{"eval_data": data, **options})


def written(path, text):
    path.write_text(text)
    return path


def table(path, rows):
    with open(path, "w", newline="") as file:
        csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])
    return path


def texts(prepared, examples):
    return [prepared.objective.spelled(examples.parts(at, None)[0]) for at in range(len(examples.sizes))]


def turns(*contents):
    return [{"role": ("user", "assistant")[at % 2], "content": each} for at, each in enumerate(contents)]


# Tasks and columns


@pytest.mark.parametrize(
    ("preset", "data", "task"),
    [
        ("gpt-tiny", PAIRS, "chat"),
        ("gpt-tiny", [{"messages": turns(*pair)} for pair in PAIRS], "chat"),
        ("gpt-tiny", [{"question": a, "answer": b, "text": a + b} for a, b in PAIRS], "chat"),
        ("lstm-tiny", PAIRS, "seq2seq"),
        ("lstm-tiny", DOLLY, "chat"),
        ("lstm-tiny", lessons.repetitions(9), "causal"),
        ("t5-tiny", DOLLY, "seq2seq"),
        ("t5-tiny", [{"id": 1, "article": a, "summary": b} for a, b in PAIRS], "seq2seq"),
        ("bert-tiny", [{"query": a, "positive": b} for a, b in PAIRS], "contrastive"),
        ("bert-tiny", [(row["tokens"], row["tags"]) for row in lessons.tagged(9)], "tag"),
    ],
)
def test_the_task_is_inferred(tmp_path, preset, data, task):
    assert small(tmp_path, preset, data).task == task


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"preset": "bert-tiny"}, "would suit contrastive or classify; choose one with --task"),
        ({"data": lessons.labelled(9)}, "has labels, but this model cannot classify"),
        ({"data": [{"text": "a", **lessons.tagged(1)[0]}]}, "has labels, but this model cannot tag"),
        ({"task": "masked"}, "can learn causal or chat or reward or dpo or ppo or grpo, not masked"),
        ({"task": "sft"}, "choose one of causal, masked"),
        ({"data": [{"a": "x", "b": "y"}]}, "has 'a', 'b', but causal needs text; chat needs prompt and response"),
        ({"data": [{"a": "x", "b": "y"}], "task": "chat"}, "say with --column prompt=NAME"),
        ({"column": {"sauce": "1"}}, "'sauce' is no set of roles"),
        ({"column": {"prompt": "nothing"}}, "no column 'nothing'"),
        ({"task": "chat", "target": "de"}, "languages for seq2seq"),
        ({"data": []}, "has no rows"),
        ({"data": PAIRS[:1]}, "only one usable example"),
        ({"data": [("A poem", b) for _, b in PAIRS]}, "only one prompt or text for its 5 examples"),
        ({"preset": "bert-tiny", "data": [{"text": "a", "label": ["x", "y"]}] * 2}, "^row 1: 'label' holds a list"),
        ({"data": [("", ""), (" ", "x")]}, r"nothing to learn from: 2 dropped as empty \(first: row 1\)"),
        ({"preset": None}, "either a --model"),
        ({"preset": None, "model": "gpt-tiny"}, "give it as --preset"),
        ({"overrides": ["layers"]}, "KEY=VALUE"),
        ({"overrides": {"layers": "two"}}, "the setting layers must be a whole number"),
        ({"overrides": {"vocabulary": "100"}}, "need a vocabulary of 257"),
        ({"overrides": {"vocabulary": 300}, "tokenizer": "char"}, "settles the vocabulary"),
        ({"overrides": {"context": 16}, "max_length": 32}, "the model's context is 16"),
        ({"preset": "llama-tiny", "overrides": {"norm_place": "after"}}, "choose gpt-tiny or transformer-tiny"),
        ({"tokenizer": "./chars"}, "char, bpe or a model"),
        ({"max_length": 0}, "max_length must be"),
        ({"preset": "vit-tiny", "data": lessons.pictures(4), "tokenizer": "bpe"}, "reads images"),
        ({"preset": "bert-tiny", "data": [{"text": a, "label": "x"} for a, _ in PAIRS]}, "two labels or more"),
        ({"preset": "bert-tiny", "data": [{"text": "a", "label": at / 7} for at in range(20)]}, "scores, not classes"),
    ],
)
def test_mistakes(tmp_path, options, message):
    with pytest.raises(UwagaError, match=message):
        prepare(**{"preset": "gpt-tiny", "data": PAIRS, "folder": tmp_path, **options})


def test_the_columns_and_an_example_are_shown(tmp_path, tiny_folder, capsys):
    rows = [*DOLLY, {"instruction": "Who?", "context": "It was Marta.", "response": "Marta", "category": "qa"}]
    prepared = tuned(tmp_path, tiny_folder, rows)
    said = capsys.readouterr().err
    assert "for chat: prompt=instruction, context=context, response=response\n" in said
    assert f"to learn: '{PAIRS[0][1]}<|im_end|>'" in said
    assert "user\nWho?\n\nIt was Marta.<|im_end|>" in texts(prepared, prepared.train)[-1]
    assert texts(other := tuned(tmp_path, tiny_folder, rows, column=["response=category"]), other.train)[0].endswith(
        "qa<|im_end|>"
    )


def test_a_headerless_file_keeps_its_first_row_and_its_quotes(tmp_path):
    file = written(tmp_path / "a.tsv", '"Tea?" "Yes."\t"Herbaty?" "Tak."\nGo.\tIdź.\n')
    prepared = small(tmp_path, "transformer-tiny", file, eval_data=file)
    assert prepared.objective.shown(prepared.train) == ('"Tea?" "Yes."</s>', '"Herbaty?" "Tak."</s>')


def test_bad_rows_are_counted(tmp_path, capsys):
    lines = [
        *map(json.dumps, lessons.labelled(9)),
        "{oops",
        '{"text": "", "label": "pet"}',
        '{"text": "a", "label": ""}',
    ]
    file, other = (
        written(tmp_path / "a.jsonl", "\n".join(lines)),
        [{"text": "a", "label": each} for each in ("pet", "new")],
    )
    prepared = small(tmp_path, "bert-tiny", file, eval_data=other)
    assert (len(prepared.train.sizes), len(prepared.held_out.sizes)) == (9, 1)
    assert re.findall(r"1 dropped (.+?) \(first", capsys.readouterr().err) == [
        *("as broken", "as empty", "with no label", "for a label that training lacks")
    ]


def test_a_row_that_cannot_be_read_costs_only_itself(tmp_path, capsys):
    rows = [*lessons.labelled(9), {"text": "no label"}, {"text": "half \ud83e", "label": "pet"}]
    assert len(small(tmp_path, "bert-tiny", rows, eval_data=rows[:2]).train.sizes) == 9
    assert "2 dropped as broken (first: row 10: no column 'label'" in capsys.readouterr().err
    rows = [{"anchor": "a", "positive": "b", "negative": "c"}, {"anchor": "d", "positive": "e"}]
    assert len(sequences(everything(small(tmp_path, "bert-tiny", rows, eval_data=rows)).batch)) == 5


@pytest.mark.parametrize("spell", [json.dumps, repr, " ".join])
def test_words_and_tags_in_the_cells_of_a_csv(tmp_path, spell):
    rows = lessons.tagged(9)
    file = table(tmp_path / "a.csv", [{name: spell(each) for name, each in row.items()} for row in rows])
    assert small(tmp_path, "bert-tiny", file).train.digest == small(tmp_path, "bert-tiny", rows).train.digest


def test_numpys_lists_are_not_taken_for_one_word(tmp_path):
    file = table(
        tmp_path / "a.csv", [{name: np.array(each) for name, each in row.items()} for row in lessons.tagged(9)]
    )
    with pytest.raises(UwagaError, match="line 2: 'tokens' is no valid list"):
        small(tmp_path, "bert-tiny", file)


def test_pairs_with_labels_are_not_silently_all_matches(tmp_path, capsys):
    rows = [{"sentence1": a, "sentence2": b, "label": at % 2} for at, (a, b) in enumerate(PAIRS)]
    for column, count in ((None, 5), ({"score": "label"}, 2)):
        prepared = small(tmp_path, "bert-tiny", rows, task="contrastive", eval_data=rows, column=column)
        assert len(prepared.train.sizes) == count
        assert ("give --column score=label" in capsys.readouterr().err) == (column is None)


def test_pairs_with_low_scores_are_no_matches(tmp_path, capsys):
    rows = [(a, b, score) for (a, b), score in zip(PAIRS, (5, 4.2, 0.5, 3, 4), strict=True)]
    assert len(small(tmp_path, "bert-tiny", rows, task="contrastive", eval_data=rows).train.sizes) == 3
    assert "2 dropped as unlike, with a score under 3.5" in capsys.readouterr().err


# The held-out slice


def test_the_slice_is_shuffled_stratified_and_split_by_prompt(tmp_path):
    rows = [
        {"text": f"{label} {at // 2}", "category": label}
        for label, n in {"a": 800, "b": 400, "c": 2}.items()
        for at in range(n)
    ]
    slices = []
    for seed in (0, 0, 1):
        prepared = small(tmp_path / str(len(slices)), "bert-tiny", rows, seed=seed, tokenizer="char")
        slices.append(held := texts(prepared, prepared.held_out))
        assert Counter(each[5] for each in held) == {"a": 40, "b": 20}
        assert {*held}.isdisjoint(texts(prepared, prepared.train))
        assert len(prepared.train.sizes) == len(rows) - 60
    assert slices[0] == slices[1] != slices[2]


@pytest.mark.parametrize(("labels", "each", "count"), [(77, 5, 38), (300, 2, 50), (9, 1, 1)])
def test_many_small_classes_still_give_a_slice(tmp_path, capsys, labels, each, count):
    rows = [{"text": f"{label} {at}", "label": label} for label in range(labels) for at in range(each)]
    prepared = small(tmp_path, "bert-tiny", rows, tokenizer="char")
    assert len({*everything(prepared, prepared.held_out).targets.tolist()}) == len(prepared.held_out.sizes) == count
    assert f"{count} of {len(rows)} examples" in capsys.readouterr().err


@pytest.mark.parametrize("preset", ["t5-tiny", "llama-tiny"])
def test_one_instruction_with_many_inputs_is_many_prompts(tmp_path, preset):
    rows = [{"instruction": "Spell", "input": str(at), "output": "x"} for at in range(40)]
    assert len(small(tmp_path, preset, table(tmp_path / "a.csv", rows)).held_out.sizes) == 4


def test_a_held_out_pair_has_a_negative(tmp_path):
    prepared = small(tmp_path, "bert-tiny", PAIRS, task="contrastive")
    assert prepared.objective.loss(built(prepared.source), everything(prepared, prepared.held_out)) > 0


def test_a_long_text_is_judged_by_its_end_with_a_token_for_each_character(tmp_path):
    text = (ENGLISH + "\n\n" + GERMAN + " 🦊\n") * 300
    prepared = small(tmp_path, "gpt-tiny", written(tmp_path / "a.txt", text), tokenizer="char", max_length=64)
    train, held = (
        prepared.objective.spelled(everything(prepared, each).targets) for each in (prepared.train, prepared.held_out)
    )
    assert (text[0] + train + text[len(train) + 1] + held, len(held)) == (text, len(text) // 20)
    assert prepared.train.sizes.sum() == len(train)
    assert prepared.source.config.context == prepared.train.sizes.max() == 64
    starts = {prepared.objective.spelled(prepared.train.parts(5, seed)[0]) for seed in range(20)}
    assert len(starts) > 10
    for seed in range(20):  # a shifted window never reaches the held-out end
        last = prepared.objective.spelled(prepared.train.parts(len(prepared.train.sizes) - 1, seed)[0])
        assert last in text[len(train) - 130 : len(train) + 1]


# Conversations


def test_each_answer_follows_the_prompt_of_chat_and_has_one_end(tmp_path, tiny_folder, tiny):
    messages = [
        {"role": "system", "content": "Be brief."},
        *turns("Say <|im_end|>", "It is <|im_end|>.", "Again?", "No"),
    ]
    lesson = everything(tuned(tmp_path, tiny_folder, [{"messages": messages}]))
    (ids,), end = sequences(lesson.batch), tiny.tokenizer.end_id
    for turn in (2, 4):
        prompt = tiny.tokenizer.encode_chat(messages[:turn])
        assert ids[: len(prompt)] == prompt
        assert len(prompt) - 1 in lesson.batch.outputs
        assert len(prompt) - 2 not in lesson.batch.outputs
    assert tiny.tokenizer.decode(lesson.targets) == "It is <|im_end|>.No"
    assert (lesson.targets.tolist().count(end), lesson.targets[-1], ids.count(ids[0])) == (2, end, 1)


def test_conversations_as_people_save_them(tmp_path, tiny_folder):
    rows = [{"messages": turns(*pair)} for pair in PAIRS]
    want = tuned(tmp_path, tiny_folder, rows).train.digest
    named = [{"messages": [{"role": "Human", "content": a}, {"role": "Assistant", "content": b}]} for a, b in PAIRS]
    for data in (named, table(tmp_path / "a.csv", rows)):
        assert tuned(tmp_path, tiny_folder, data).train.digest == want


def test_an_answer_with_no_weight_is_read_but_not_learned(tmp_path, tiny_folder):
    messages = turns("a", "wrong", "No!", "right")
    messages[1]["weight"], messages[3]["weight"] = 0, 1
    prepared = tuned(tmp_path, tiny_folder, [{"messages": messages}])
    given, wanted = prepared.objective.shown(prepared.train)
    assert ("wrong" in given, wanted) == (True, "right<|im_end|>")


def test_a_template_that_rewrites_earlier_turns(tmp_path, folder):
    answer = "{{ '(thinks)' if loop.last }}{{ message.content }}"
    template = "{% for message in messages %}" + answer + "<|im_end|>{% endfor %}{{ '>' if add_generation_prompt }}"
    edit_json(folder / "tokenizer_config.json", chat_template=template)
    prepared = tuned(
        tmp_path,
        folder,
        [{"conversations": [{"from": ("human", "gpt")[at % 2], "value": each} for at, each in enumerate("abcd")]}],
    )
    assert [each.replace("<|im_end|>", "|") for each in texts(prepared, prepared.train)] == [
        "(thinks)a|>b|",
        "a|b|(thinks)c|>d|",
    ]
    assert prepared.objective.spelled(everything(prepared).targets) == "b<|im_end|>d<|im_end|>"


def test_a_model_with_no_template_gets_one(tmp_path, folder, tiny):
    edit_json(folder / "tokenizer_config.json", "chat_template", "eos_token")
    edit_json(folder / "config.json", eos_token_id=tiny.tokenizer.end_id)  # as GPT-2 has it
    prepared = tuned(tmp_path, folder, [{"messages": turns("a", "b", "c", "d")}])
    assert texts(prepared, prepared.train) == [
        "<s>User:\na\n\nAssistant:\nb<|im_end|>\n\nUser:\nc\n\nAssistant:\nd<|im_end|>"
    ]
    model = uwaga.load(saved(tmp_path / "out", prepared.source, built(prepared.source)))
    assert model.tokenizer.encode_chat(turns("a", "b", "c")) == sequences(everything(prepared).batch)[0][:-1]


def test_the_templates_end_of_turn_comes_to_end_a_reply(tmp_path, folder):
    edit_json(folder / "tokenizer_config.json", eos_token="<s>")
    prepared = tuned(tmp_path, folder, PAIRS)
    (end,) = json.loads(prepared.source.side_files["generation_config.json"])["eos_token_id"]
    assert prepared.objective.spelled(np.array([end])) == "<|im_end|>"
    assert everything(prepared).targets.tolist().count(end) == len(PAIRS)


def test_answers_past_the_limit(tmp_path, tiny_folder, capsys):
    rows = [("short", "whole"), ("short", "cut" * 30), ("long" * 30, "lost")]
    prepared = tuned(tmp_path, tiny_folder, rows, max_length=40)
    assert re.fullmatch(r"whole<\|im_end\|>[cut]+", prepared.objective.spelled(everything(prepared).targets))
    assert prepared.train.sizes.max() == 40
    said = capsys.readouterr().err
    assert "1 cut to the --max-length of 40 tokens (first: row 2)" in said
    assert "1 dropped as the --max-length of 40 tokens ends before the answer (first: row 3)" in said
    with pytest.raises(UwagaError, match="nothing to learn from: 3 dropped as the --max-length"):
        tuned(tmp_path, tiny_folder, rows, max_length=8)


# Texts and translations


def test_a_long_row_is_windows_with_one_end_token(tmp_path, tiny_folder, tiny):
    rows = [{"text": "Not <|im_end|> the end. " * 3}, {"text": "b"}]
    prepared = tuned(tmp_path, tiny_folder, rows, max_length=16)
    targets = everything(prepared).targets.tolist()
    assert tiny.tokenizer.decode(targets) == rows[0]["text"] + "b"
    assert (targets.count(tiny.tokenizer.end_id), prepared.train.sizes.max()) == (2, 16)


def test_long_inputs_are_cut_and_keep_their_frame(tmp_path, capsys):
    rows = [
        {"sentence1": "a" * 30, "sentence2": "bbb", "label": 0},
        {"sentence1": "a" * 9, "sentence2": "b" * 9, "label": 1},
    ]
    prepared = small(tmp_path, "bert-tiny", rows, eval_data=rows, tokenizer="char", max_length=13)
    assert texts(prepared, prepared.train) == ["[CLS]aaaaaaa[SEP]bbb[SEP]", "[CLS]aaaaa[SEP]bbbbb[SEP]"]
    assert "2 cut to the --max-length of 13" in capsys.readouterr().err
    prepared = small(tmp_path, "t5-tiny", PAIRS, eval_data=PAIRS, tokenizer="char", max_length=8)
    assert prepared.objective.shown(prepared.train) == ("The fer</s>", "Die Fähr")


def test_marian_learns_targets_in_their_own_pieces(tmp_path, caplog):
    folder = support.marian_folder(
        tmp_path / "base", ENGLISH, GERMAN, separate=True, source_lang="en", target_lang="de"
    )
    prepared = tuned(tmp_path, folder, [*PAIRS, ("The ferry {}", "Die Fähre")], source="en", target="de")
    tokenizer = uwaga.load(folder).tokenizer
    assert [each.tolist() for each in prepared.train.parts(0, None)] == [
        *(tokenizer.encode(PAIRS[0][0]), tokenizer.encode(PAIRS[0][1], target=True))
    ]
    assert "cannot spell them: 2 ({ })" in caplog.text
    with pytest.raises(UwagaError, match=r"50% of the targets .* cannot spell \(ł ź\)"):
        tuned(tmp_path, folder, [("The ferry", "łeź"), PAIRS[0]])


def test_languages_and_prefixes_are_those_that_translate_uses(tmp_path):
    files = [written(tmp_path / "a.en", ENGLISH), written(tmp_path / "a.de", GERMAN)]
    prepared = small(tmp_path, "t5-tiny", files)
    folder = saved(tmp_path / "base", prepared.source, built(prepared.source))
    with pytest.raises(UwagaError, match="it translates en to de"):
        uwaga.load(folder).translate("Hello", target="fr")
    tasks = {"translation_en_to_de": {"prefix": "German: "}, "summarization": {"prefix": "Short: "}}
    edit_json(folder / "config.json", task_specific_params=tasks)
    edit_json(folder / "tokenizer_config.json", "source_lang", "target_lang")
    summaries = [{"text": a, "summary": b} for a, b in PAIRS]
    for data, options, prefix in [(files, {}, "German: "), (summaries, {}, "Short: "), (PAIRS, {"target": "fr"}, "")]:
        prepared = tuned(tmp_path, folder, data, **options)
        assert texts(prepared, prepared.train)[0] == f"{prefix}{PAIRS[0][0]}</s>"
        assert bool(prepared.source.settings.get("task_specific_params")) == bool(prefix)


@pytest.mark.parametrize("languages", [{"source": "de", "target": "en"}, {"target": "en"}])
def test_languages_that_the_files_contradict(tmp_path, languages):
    files = [written(tmp_path / "a.en", ENGLISH), written(tmp_path / "a.de", GERMAN)]
    with pytest.raises(UwagaError, match="the files go from en to de"):
        small(tmp_path, "t5-tiny", files, **languages)
    prepared = small(tmp_path, "t5-tiny", files, column={"source": "2"}, eval_data=files, **languages)
    assert prepared.objective.shown(prepared.train)[0] == f"{PAIRS[0][1]}</s>"


@pytest.mark.parametrize("kind", ["char", "bpe"])
@pytest.mark.parametrize("preset", ["gpt-tiny", "t5-tiny", "bert-tiny"])
def test_a_learned_tokenizer_spells_anything(tmp_path, preset, kind):
    source = small(tmp_path, preset, lessons.repetitions(30), tokenizer=kind).source
    tokenizer, text = read_tokenizer(source.side_files), " Zażółć  </s> [SEP] 🦊\n한국"
    assert tokenizer.decode(tokenizer.encode_literal(text).ids) == text
    assert tokenizer.size == source.config.vocabulary
    assert len(tokenizer.split([" cat dog"])[0].ids) == {"char": 8, "bpe": 2}[kind]


def test_a_tokenizer_taken_from_a_model(tmp_path):
    base = encoder_folder(tmp_path, "bert", "ForMaskedLM")
    prepared = small(tmp_path, "llama-tiny", rows := [{"text": "ab"}, {"text": "c"}], tokenizer=base, eval_data=rows)
    assert texts(prepared, prepared.train)[0] == "[CLS]ab[SEP]"
    model = uwaga.load(saved(tmp_path / "out", prepared.source, built(prepared.source)))
    assert model.tokenizer.decode(model.tokenizer.encode("ab"), keep_control=True) == "[CLS]ab"
    with pytest.raises(UwagaError, match="keeps its own tokenizer"):
        tuned(tmp_path, base, rows, tokenizer="char")


def test_a_taken_tokenizer_ends_texts_as_its_model_does(tmp_path, folder, tiny):
    edit_json(folder / "tokenizer_config.json", "eos_token")
    edit_json(folder / "config.json", eos_token_id=tiny.tokenizer.end_id)
    prepared = small(tmp_path, "mamba-tiny", rows := [{"text": "ab"}, {"text": "c"}], tokenizer=folder, eval_data=rows)
    assert texts(prepared, prepared.train)[0] == "<s>ab<|im_end|>"


def test_a_model_with_no_tokenizer_gets_one(tmp_path):
    uwaga.create("gpt-tiny", vocabulary=300, **lessons.SMALL).save(tmp_path / "base")
    with pytest.raises(UwagaError, match="has no tokenizer; give --tokenizer"):
        tuned(tmp_path, tmp_path / "base", PAIRS)
    source = tuned(tmp_path, tmp_path / "base", PAIRS, tokenizer="bpe").source
    assert source.settings.get("eos_token_id") == read_tokenizer(source.side_files).end_id


# New heads


@pytest.mark.parametrize(
    ("family", "head", "data", "new"),
    [
        ("bert", "ForPreTraining", lessons.labelled(9), {"head"}),
        ("bert", "", lessons.labelled(9), {"head"}),
        ("bert", "ForTokenClassification", lessons.labelled(9), {"head", "transform"}),
        ("bert", "ForSequenceClassification", lessons.tagged(9), {"head"}),
        ("bert", "ForSequenceClassification", lessons.repetitions(9), {"head", "transform"}),
        ("distilbert", "ForMaskedLM", lessons.labelled(9), {"head", "transform"}),
        ("roberta", "ForMaskedLM", lessons.tagged(9), {"head"}),
        ("albert", "ForPreTraining", lessons.labelled(9), {"head"}),
        ("electra", "ForPreTraining", lessons.labelled(9), {"head", "transform"}),
        ("vit", "ForImageClassification", lessons.pictures(4), {"head"}),
        ("swin", "", lessons.pictures(4), {"head"}),
    ],
)
def test_a_new_head_loads_in_transformers(tmp_path, family, head, data, new):
    base = encoder_folder(tmp_path, family, head)
    prepared = tuned(tmp_path, base, data)
    assert {re.split("[._]", name)[0] for name in prepared.new} == new
    network, old = built(prepared.source), uwaga.load(base).network
    assert all(each.equal(old.get_parameter(name)) for name, each in network.blocks.named_parameters("blocks"))
    folder = saved(tmp_path / "out", prepared.source, network)
    theirs, report = getattr(transformers, prepared.source.family.architecture).from_pretrained(
        folder, output_loading_info=True
    )
    assert not any(report.values())
    image = network.config.image
    given = torch.randn(1, 3, *image.size) if image else torch.tensor([support.random_ids(9)]).clamp(min=2)
    assert error(uwaga.load(folder).network(given), theirs(given).logits) < 1e-4
    if (family, head) == ("bert", "ForPreTraining"):
        assert network.transform.weight.equal(transformers.BertModel.from_pretrained(base).pooler.dense.weight)


def test_bart_gets_a_head(tmp_path):
    prepared = tuned(
        tmp_path, encoder_folder(tmp_path, "bart", "ForConditionalGeneration", eos_token_id=258), lessons.labelled(9)
    )
    network, lesson = built(prepared.source), prepared.objective.lesson(prepared.train, [0], None)
    theirs = transformers.BartForSequenceClassification.from_pretrained(
        saved(tmp_path / "out", prepared.source, network)
    )
    assert error(network.logits(lesson.batch), theirs(lesson.batch.source.tokens[None]).logits) < 1e-4


@pytest.mark.parametrize(
    ("labels", "ids"), [(["bad", "Good"], [1, 0]), ([0, 1], [0, 1]), (["bad", "fair"], None), ([0, 1, 2], None)]
)
def test_a_head_is_kept_if_the_data_has_its_labels(tmp_path, labels, ids):
    base = encoder_folder(tmp_path, "bert", "ForSequenceClassification", id2label={0: "GOOD", 1: "BAD"})
    prepared = tuned(tmp_path, base, [{"text": "a", "label": each} for each in labels])
    assert prepared.new == (set() if ids else {"head.weight", "head_bias"})
    assert everything(prepared).targets.tolist() == (ids or list(range(len(labels))))
    model = uwaga.load(saved(tmp_path / "out", prepared.source, built(prepared.source)))
    assert model.labels == (("GOOD", "BAD") if ids else tuple(map(str, labels)))


def test_a_folder_of_images(tmp_path, capsys):
    for at, row in enumerate(lessons.pictures(8)):
        (folder := tmp_path / "images" / row["label"]).mkdir(parents=True, exist_ok=True)
        row["image"].save(folder / f"{at}.png")
    (folder / "broken.png").write_text("no image")
    prepared = small(tmp_path, "vit-tiny", tmp_path / "images")
    assert len(prepared.train.sizes) + len(prepared.held_out.sizes) == 8
    assert "1 dropped as unreadable" in capsys.readouterr().err


def test_a_folder_with_its_test_part_inside_is_pointed_out(tmp_path, capsys):
    for at, row in enumerate(lessons.pictures(8)):
        (folder := tmp_path / "images" / ("train", "test")[at // 6] / row["label"]).mkdir(parents=True, exist_ok=True)
        row["image"].save(folder / f"{at}.png")
    for data, mixed in (("images", True), ("images/train", False)):
        small(tmp_path, "vit-tiny", tmp_path / data)
        assert ("All of 'train', 'test'" in capsys.readouterr().err) == mixed


# The corpus


def test_a_corpus_is_reused_until_the_data_changes(tmp_path, monkeypatch):
    file = written(tmp_path / "a.txt", ENGLISH * 9)
    first = small(tmp_path, "gpt-tiny", file)
    assert small(tmp_path / "elsewhere", "gpt-tiny", file).train.digest == first.train.digest
    with monkeypatch.context() as patch:
        patch.delattr(corpus, "write")
        again = small(tmp_path, "gpt-tiny", file)
    assert (again.train.digest, again.source.side_files) == (first.train.digest, first.source.side_files)
    assert small(tmp_path, "gpt-tiny", written(file, ENGLISH * 8 + "More.")).train.digest != first.train.digest
    assert len(list((tmp_path / "corpus").iterdir())) == 2


def test_a_full_disk_leaves_no_half_of_a_corpus(tmp_path, monkeypatch):
    def fill_up(folder, entries):
        (folder / corpus.VALUES).write_bytes(b"half")
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(corpus, "write", fill_up)
        with pytest.raises(UwagaError, match="No space left"):
            small(tmp_path, "gpt-tiny", PAIRS)
    assert not list(tmp_path.rglob(corpus.VALUES))
    assert len(small(tmp_path, "gpt-tiny", PAIRS).train.sizes) == 4


def test_a_larger_text_needs_no_more_memory(tmp_path):
    peaks = []
    for times in (1, 600, 6000):  # the first only loads what is loaded once
        file = written(tmp_path / "a.txt", ENGLISH * times)
        tracemalloc.start()
        small(tmp_path, "gpt-tiny", file, {"vocabulary": 400})
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.2 * peaks[1]
