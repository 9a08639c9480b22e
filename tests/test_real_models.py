"""Published checkpoints, downloaded by name."""

import re
from pathlib import Path

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import uwaga
from tests.support import GPT1, GPT2, NEO, SMOL, error
from uwaga.checkpoint import Checkpoint
from uwaga.text import read_tokenizer

README = Path(__file__).parents[1] / "README.md"
STORY = """
The ferry left the harbour an hour late, because a lorry had stalled on the ramp and nobody could find its driver.
By the time the coast had sunk behind them, most of the passengers were asleep or pretending to be. Marta stayed on
deck. She had crossed this water eleven times since 1998, always in winter, and always for a funeral or a wedding,
and she had come to think of the journey as the only part of either that belonged to her. A deckhand in an orange
jacket told her that the wind would turn before midnight and that the restaurant had run out of everything except
soup. She thanked him, and asked whether the lighthouse on the northern island was still manned. It was not, he
said; a company in the capital ran it from a screen, along with forty others, and sent an engineer twice a year to
wipe the salt from the glass. His grandfather had kept it for three decades and had written down the weather every
four hours, in books that the museum did not want.
""".replace("\n", " ").strip()


LARGE = [pytest.param(name, marks=pytest.mark.large) for name in (SMOL.replace("135M", "360M"), GPT1, NEO)]
MOST_KL = {"bfloat16": 0.0005, "int8": 0.0035}
KNOWN_KL = {(NEO, "int8"): 0.03}  # the rows of its head share one large vector, which takes most of their 8 bits


@pytest.fixture(scope="module", params=[SMOL, GPT2, *LARGE])
def real(request):
    name, tokenizer = request.param, AutoTokenizer.from_pretrained(request.param)
    theirs, ids = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32), tokenizer(STORY).input_ids
    with torch.no_grad():
        return name, tokenizer, theirs, ids, theirs(torch.tensor([ids])).logits[0]


def test_float32_equals_transformers(real):
    name, tokenizer, theirs, ids, want = real
    model = uwaga.load(name, precision="float32")
    assert model.tokenizer.encode(STORY) == ids
    assert error(model.logits(ids), want) < 1e-4
    assert error(model.network(torch.tensor(ids)), want) < 1e-4
    greedy = theirs.generate(torch.tensor([ids[:30]]), max_new_tokens=40, do_sample=False)[0]
    prompt, whole = (tokenizer.decode(each, skip_special_tokens=True) for each in (ids[:30], greedy))
    assert prompt + model.generate(ids[:30], max_tokens=40).text == whole


@pytest.mark.parametrize("precision", ["bfloat16", "int8"])
def test_lower_precision_stays_close_and_repeats_to_the_bit(real, precision):
    name, _, theirs, ids, want = real
    if precision == "bfloat16":  # gpt2 is stored in float32, and rounding its weights costs any engine a KL of 0.007
        rounded = {
            key: each.bfloat16().float()
            for key, each in theirs.named_parameters()
            if each.ndim == 2 and "wpe" not in key
        }
        want = torch.func.functional_call(theirs, rounded, torch.tensor([ids])).logits[0]
    logits = uwaga.load(name, precision=precision).logits(ids)
    want, got = (each[len(ids) // 2 :].log_softmax(-1) for each in (want, logits))
    assert (want.exp() * (want - got)).sum(-1).mean() < KNOWN_KL.get((name, precision), MOST_KL[precision])
    assert uwaga.load(name, precision=precision, threads=3, step_tokens=37).logits([ids[5:], ids])[1].equal(logits)


def test_a_conversation_has_the_ids_that_transformers_gives():
    turns = zip(["user", "assistant", "user"], ["Name 2024's 🦊", "한국?", " red fox\n"], strict=True)
    messages = [{"role": role, "content": content} for role, content in turns]
    want = AutoTokenizer.from_pretrained(SMOL).apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    assert uwaga.load(SMOL).tokenizer.encode_chat(messages) == want


def test_gpt2s_older_tokenizer_files():
    files = Checkpoint(GPT2).side_files
    older, text = (
        read_tokenizer({name: files[name] for name in ("vocab.json", "merges.txt")}, "gpt2"),
        f"{STORY} 🦊<|endoftext|> #1",
    )
    assert older.encode(text) == AutoTokenizer.from_pretrained(GPT2)(text).input_ids
    assert (older.decode(older.encode(text), keep_control=True), older.end_id) == (text, 50256)


def test_the_readmes_example(capsys):
    exec(re.search(r"```python\n(.*?)```", README.read_text(encoding="utf-8"), re.DOTALL)[1], {})
    assert "scatter" in capsys.readouterr().out
