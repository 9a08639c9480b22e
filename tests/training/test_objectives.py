"""Each task's loss equals one computed apart, and each task learns more than the frequencies of its targets."""

import json
import math

import numpy as np
import pytest
import torch
import transformers
from torch.nn import functional

import uwaga
from tests.support import perturb
from tests.training import lessons
from tests.training.lessons import WORDS, built, everything, learned, saved, sequences, small
from uwaga.training.objectives.denoise import _gaps

IMAGE = {"image_size": 8, "patch_size": 2}
CHATS = [{"prompt": source, "response": target} for source, target in lessons.translations()]
CASES = {  # the task that is inferred, unless it is given
    "causal": ("llama-tiny", lessons.repetitions(), {}),
    "masked": ("bert-tiny", lessons.repetitions(), {}),
    "denoise": ("t5-tiny", lessons.repetitions(), {}),
    "denoise infilling": ("transformer-tiny", lessons.repetitions(), {}),
    "electra": ("bert-tiny", lessons.repetitions(), {"task": "electra"}),
    "contrastive": ("bert-tiny", lessons.translations(), {"task": "contrastive"}),
    "seq2seq": ("t5-tiny", lessons.translations(), {}),
    "chat": ("llama-tiny", CHATS, {}),
    "classify": ("bert-tiny", lessons.labelled(), {}),
    "classify images": ("vit-tiny", lessons.pictures(), {"overrides": IMAGE}),
    "tag": ("bert-tiny", lessons.tagged(), {}),
}


def case(folder, name, **options):
    preset, data, own = CASES[name]
    prepared = small(folder, preset, data, **own | options)
    assert prepared.task == name.split()[0]
    return prepared


def twins(folder, prepared):
    """Our network with every weight drawn afresh, the same in transformers, and its tokenizer there."""
    ours = perturb(built(prepared.source))
    folder = saved(folder / "model", prepared.source, ours)
    theirs, report = getattr(transformers, prepared.source.family.architecture).from_pretrained(
        folder, output_loading_info=True
    )
    assert not {key for keys in report.values() for key in keys if "pooler" not in key}
    return ours, theirs, None if ours.config.image else transformers.AutoTokenizer.from_pretrained(folder)


def scored(folder, name, rows):
    """With these rows as the held-out ones."""
    prepared = case(folder, name, eval_data=rows)
    ours, theirs, tokenizer = twins(folder, prepared)
    lesson = everything(prepared, prepared.held_out)
    return prepared.objective.loss(ours, lesson).item() / lesson.count, lesson, theirs, tokenizer


def mean_loss(theirs, inputs, labels, shifted=False):
    """Over all the targets of all the rows, each row alone."""
    counts = [sum(each != -100 for each in row[shifted:]) for row in labels]
    losses = [
        theirs(torch.tensor([ids]), labels=torch.tensor([row])).loss.item()
        for ids, row in zip(inputs, labels, strict=True)
    ]
    return pytest.approx(np.average(losses, weights=counts), rel=1e-4)


def by_row(lesson):
    flat = torch.full_like(lesson.batch.tokens, -100).index_put((lesson.batch.outputs,), lesson.targets)
    return [each.tolist() for each in flat.split([len(each) for each in sequences(lesson.batch)])]


def test_causal_loss(tmp_path):
    loss, _, theirs, tokenizer = scored(tmp_path, "causal", rows := lessons.repetitions(4))
    ids = [[*tokenizer.encode(row["text"]), tokenizer.eos_token_id] for row in rows]
    assert loss == mean_loss(theirs, ids, ids, shifted=True)


def test_chat_loss(tmp_path):
    loss, _, theirs, tokenizer = scored(tmp_path, "chat", CHATS[:4])
    asked = [[{"role": "user", "content": row["prompt"]}] for row in CHATS[:4]]
    prompts = tokenizer.apply_chat_template(asked, add_generation_prompt=True)["input_ids"]
    answers = [[*tokenizer.encode(row["response"]), tokenizer.eos_token_id] for row in CHATS[:4]]
    labels = [[-100] * len(prompt) + answer for prompt, answer in zip(prompts, answers, strict=True)]
    assert loss == mean_loss(theirs, list(map(list.__add__, prompts, answers)), labels, shifted=True)


def test_seq2seq_loss(tmp_path):
    loss, _, theirs, tokenizer = scored(tmp_path, "seq2seq", rows := lessons.translations(4))
    assert loss == mean_loss(theirs, *(tokenizer(list(side))["input_ids"] for side in zip(*rows, strict=True)))


def test_masked_loss(tmp_path):
    loss, lesson, theirs, tokenizer = scored(tmp_path, "masked", rows := lessons.repetitions(4))
    inputs, labels = sequences(lesson.batch), by_row(lesson)
    restored = [np.where(np.array(row) == -100, ids, row).tolist() for ids, row in zip(inputs, labels, strict=True)]
    assert restored == tokenizer([row["text"] for row in rows])["input_ids"]
    assert loss == mean_loss(theirs, inputs, labels)


def test_denoise_loss(tmp_path):
    loss, lesson, theirs, _ = scored(tmp_path, "denoise", lessons.repetitions(4))
    assert loss == mean_loss(theirs, sequences(lesson.batch.source), by_row(lesson))


def test_classify_loss(tmp_path):
    loss, _, theirs, tokenizer = scored(tmp_path, "classify", rows := lessons.labelled(6))
    labels = [[theirs.config.label2id[row["label"]]] for row in rows]
    assert loss == mean_loss(theirs, tokenizer([row["text"] for row in rows])["input_ids"], labels)


def test_the_loss_of_pairs(tmp_path):
    rows = [{"premise": a, "hypothesis": b, "label": at % 2} for at, (a, b) in enumerate(lessons.translations(6))]
    prepared = small(tmp_path, "bert-tiny", rows, eval_data=rows)
    ours, theirs, tokenizer = twins(tmp_path, prepared)
    given = tokenizer(*zip(*lessons.translations(6), strict=True), padding=True, return_tensors="pt")
    want = theirs(**given, labels=torch.tensor([row["label"] for row in rows])).loss
    assert prepared.objective.loss(ours, everything(prepared)).item() / 6 == pytest.approx(want.item(), rel=1e-4)


@pytest.mark.parametrize(
    ("preset", "side", "sizes"), [("vit-tiny", 20, {}), ("swin-tiny", 5, {"window": 2, "patch_size": 1})]
)
def test_the_loss_of_images(tmp_path, preset, side, sizes):
    rows = lessons.pictures(4, side)
    prepared = small(tmp_path, preset, rows, IMAGE | sizes, eval_data=rows)
    ours, theirs, _ = twins(tmp_path, prepared)
    pixels = torch.tensor(np.stack([row["image"].resize((8, 8), 2) for row in rows])).permute(0, 3, 1, 2) / 127.5 - 1
    want = theirs(pixels, labels=torch.tensor([1, 0, 1, 0])).loss
    assert prepared.objective.loss(ours, everything(prepared)).item() / 4 == pytest.approx(want.item(), rel=1e-4)


def test_tag_loss(tmp_path):
    rows = [{"tokens": ["Marta", "Zofia", "dog"], "tags": ["B-PER", "B-PER", "O"]}, *lessons.tagged(2)]
    loss, _, theirs, tokenizer = scored(tmp_path, "tag", rows)
    encodings, labels = tokenizer([" ".join(row["tokens"]) for row in rows]).encodings, []
    for row, words in zip(rows, (each.word_ids for each in encodings), strict=True):
        firsts = {words.index(word): theirs.config.label2id[tag] for word, tag in enumerate(row["tags"])}
        labels.append([firsts.get(at, -100) for at in range(len(words))])
    assert loss == mean_loss(theirs, [each.ids for each in encodings], labels)


def test_contrastive_loss(tmp_path):
    from sentence_transformers import SentenceTransformer

    loss, *_ = scored(tmp_path, "contrastive", rows := lessons.translations(5))
    theirs = SentenceTransformer(str(tmp_path / "model"), device="cpu")
    texts, pairs = (theirs.encode(list(side), convert_to_tensor=True) for side in zip(*rows, strict=True))
    assert loss == pytest.approx(functional.cross_entropy(20 * texts @ pairs.T, torch.arange(5)).item(), rel=1e-4)
    assert uwaga.load(tmp_path / "model").embed(rows[0][0]) == pytest.approx(texts[0].numpy(), abs=1e-5)


def test_a_match_is_never_a_negative(tmp_path):
    rows = [("a", "x", "y"), ("a", "y", ""), ("b", "x", "z"), ("c", "w", "")]
    rows = [dict(zip(("anchor", "positive", "negative"), row, strict=True)) for row in rows]
    lesson = everything(small(tmp_path, "bert-tiny", rows, eval_data=rows))
    assert [each.nonzero().flatten().tolist() for each in lesson.twins] == [[1, 2, 4], [0, 2, 4], [0], []]


def test_electra_loss(tmp_path):
    prepared = case(tmp_path, "electra", eval_data=lessons.repetitions(4))
    ours, theirs, _ = twins(tmp_path, prepared)
    lesson, forger = everything(prepared, prepared.held_out), perturb(prepared.objective.extras)
    loss, draws, filling, telling = prepared.objective.loss(ours, lesson), iter(lesson.draws), 0, 0
    assert not {*forger.parameters()} & {*ours.parameters()}
    for ids, labels in zip(sequences(lesson.batch), by_row(lesson), strict=True):
        chances, forged, replaced = forger(torch.tensor(ids)).softmax(-1), list(ids), [0] * len(ids)
        for at in (at for at, label in enumerate(labels) if label != -100):
            forged[at] = int((chances[at].cumsum(0) < next(draws)).sum())
            filling, replaced[at] = filling - chances[at, labels[at]].log(), forged[at] != labels[at]
        telling += theirs(torch.tensor([forged]), labels=torch.tensor([replaced])).loss * len(ids)
    assert loss.item() == pytest.approx((telling + filling / 0.15 / 50).item(), rel=1e-4)


def entropy(targets):
    """The loss of the best guess that looks at no input."""
    shares = targets.unique(return_counts=True)[1] / len(targets)
    return -(shares * shares.log()).sum().item()


@pytest.mark.parametrize("name", [name for name in CASES if name != "electra"])
def test_it_beats_the_frequencies_on_held_out_rows(tmp_path, name):
    prepared = case(tmp_path, name)
    lesson = everything(prepared, prepared.held_out)
    network = learned(prepared, 60)
    with torch.no_grad():
        loss, hits = prepared.objective.hits(network, lesson)
    assert loss / lesson.count < 0.7 * entropy(lesson.targets)
    assert (hits is None) == (prepared.task not in ("classify", "tag"))
    assert hits is None or hits > 0.9 * lesson.count
    model = uwaga.load(saved(tmp_path / "model", prepared.source, network))
    if name == "masked":
        assert model.fill(" cat cat cat [MASK] cat cat")[0].label == "cat"
    if name == "tag":
        assert [span.text for span in model.tag("old Piotr dog")] == ["Piotr"]
    if name == "chat":
        assert model.chat("cat dog", max_tokens=20).finish_reason == "stop"


def test_electra_finds_a_replaced_token(tmp_path):
    prepared = case(tmp_path, "electra")
    network, tokenizer, found = learned(prepared, 150), prepared.objective.speller.tokenizer, 0
    for word, other in zip(WORDS, [*WORDS][1:], strict=False):
        ids = tokenizer.encode(f" {word}" * 5 + f" {other}" + f" {word}" * 6)
        found += network(torch.tensor(ids)).argmax() == 6
    assert found >= 4  # of 6, where chance finds one in 12


@pytest.mark.parametrize("name", CASES)
def test_an_example_follows_its_seed_and_not_its_batch(tmp_path, name):
    prepared = case(tmp_path, name)
    objective, network = prepared.objective, perturb(built(prepared.source))

    def loss(picks, seed=5):
        lesson = objective.lesson(prepared.train, picks, seed)
        read = len(lesson.batch.tokens) + len(lesson.batch.source.tokens if lesson.batch.source else ())
        assert read == prepared.train.sizes[picks].sum()
        return objective.loss(network, lesson).item()

    assert loss([3, 0, 7]) == loss([3, 0, 7])
    if objective.splits:
        assert loss([3, 0, 7]) == pytest.approx(loss([7]) + loss([0, 3]), rel=1e-5)
    noisy = name in ("masked", "denoise", "denoise infilling", "electra", "classify images")
    assert (loss([3, 0, 7]) != loss([3, 0, 7], seed=6)) == noisy


@pytest.mark.parametrize("preset", ["gpt-tiny", "mamba-tiny", "rwkv-tiny", "jamba-tiny", "lstm-tiny"])
def test_packed_examples_do_not_see_each_other(tmp_path, preset):
    prepared = small(tmp_path, preset, lessons.repetitions(20), {"layers": 2})
    network = perturb(built(prepared.source))
    alone, after = (network(prepared.objective.lesson(prepared.train, picks, 0).batch) for picks in ([2], [1, 2]))
    assert after[-len(alone) :].detach().numpy() == pytest.approx(alone.detach().numpy(), abs=1e-4)


def test_masking_follows_the_paper(tmp_path):
    text = " ".join(word for each in lessons.phrases(6000) for word in each)
    prepared = small(tmp_path, "bert-tiny", [{"text": text}])
    lesson, tokenizer = everything(prepared, seed=1), prepared.objective.speller.tokenizer
    shown = lesson.batch.tokens[lesson.batch.outputs]
    masks = shown == tokenizer.encode("[MASK]")[1]
    assert lesson.count / len(lesson.batch.tokens) == pytest.approx(0.15, abs=0.005)
    assert [masks.float().mean(), (shown == lesson.targets).float().mean()] == pytest.approx([0.8, 0.1], abs=0.02)
    assert tokenizer.control_ids.isdisjoint([*lesson.targets.tolist(), *shown[~masks].tolist()])


@pytest.mark.parametrize("length", [1, 2, 3, 7, 40, 250])
def test_spans_can_be_put_back(tmp_path, length):
    rows = [{"text": "".join(chr(97 + at % 23) for at in range(length))}, {"text": "spare"}]
    prepared = small(tmp_path, "t5-tiny", rows, eval_data=rows, tokenizer="char")
    source, target = prepared.objective.shown(prepared.train)
    for number, span in enumerate(target.removesuffix("</s>").split("<extra_id_")[1:]):
        assert span.startswith(f"{number}>")
        source = source.replace(f"<extra_id_{number}>", span.partition(">")[2])
    assert source == rows[0]["text"] + "</s>"

    prepared = small(tmp_path, "lstm-tiny", rows, eval_data=rows, tokenizer="char", task="denoise")
    source, target = prepared.objective.shown(prepared.train)
    assert target == rows[0]["text"] + "</s>"
    assert len(source.replace("<mask>", "")) == len(target) - max(1, round(0.3 * length))


def test_spans_lie_anywhere_and_never_touch():
    random, seen = np.random.default_rng(0), np.zeros(20)
    for _ in range(200):
        starts, gone = _gaps(20, 6, 2, random)
        assert (gone.sum(), np.flatnonzero(np.diff(gone.astype(int), prepend=0) == 1).tolist()) == (6, starts.tolist())
        seen += gone
    assert seen.min() > 10


@pytest.mark.parametrize(
    ("tags", "want"),
    [
        (["B-X", "I-X", "O"], "B-X I-X I-X I-X O"),
        (["S-X", "B-X", "E-X"], "B-X E-X B-X E-X"),
        (["A", "B", "C"], "A A B C"),
    ],
)
def test_the_parts_of_a_word_get_tags_that_join_them(tmp_path, tags, want):
    rows = [{"tokens": ["@paul", "U." if tags[2] == "O" else "U", "sings"], "tags": tags}]
    prepared = small(tmp_path, "bert-tiny", rows, eval_data=rows)
    assert prepared.objective.shown(prepared.train)[1] == want


def test_a_first_loss_is_that_of_a_guess(tmp_path):
    prepared = small(tmp_path, "gpt-tiny", lessons.repetitions(20))
    lesson = everything(prepared)
    loss = prepared.objective.loss(built(prepared.source), lesson).item() / lesson.count
    assert loss == pytest.approx(math.log(prepared.source.config.vocabulary), rel=0.1)
    assert json.loads(prepared.source.side_files["tokenizer_config.json"])["eos_token"] == "</s>"
