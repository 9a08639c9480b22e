"""Tiny models of each kind, and preferences and rewards with a plain rule in them."""

import random

from tokenizers.processors import TemplateProcessing

from tests.support import ENGLISH, byte_tokenizer, edit_json, encoder, encoder_decoder, reference, save_with_tokenizer
from uwaga.training import running
from uwaga.training.options import checked

WORDS = ENGLISH.split()
END = 263  # <|im_end|>
MODELS = {
    "llama": reference,
    "gpt2": lambda: reference("gpt2"),  # it has dropout, and gets no chat template
    "mamba": lambda: reference("mamba", tie_word_embeddings=False),
    "t5": lambda: encoder_decoder(
        "t5", eos_token_id=END, tie_word_embeddings=False, num_layers=1, num_decoder_layers=1
    ),
    "bert": lambda: encoder("bert", "ForMaskedLM"),
}


def model_folder(factory, name):
    """Made once. Do not change it."""
    if (folder := factory.getbasetemp() / f"aligning-{name}").exists():
        return folder
    tokenizer = byte_tokenizer()
    if name == "t5":
        frames = {"single": "$A <|im_end|>", "pair": "$A <|im_end|> $B <|im_end|>"}
        tokenizer.post_processor = TemplateProcessing(**frames, special_tokens=[("<|im_end|>", END)])
    save_with_tokenizer(MODELS[name](), folder, tokenizer)
    if name != "llama":
        edit_json(folder / "tokenizer_config.json", "chat_template")
    return folder


def pairs(count, seed=0):
    """People like letters, and dislike digits."""
    choose = random.Random(seed)

    def reply(characters):
        return " " + "".join(choose.choices(characters, k=choose.randint(2, 7)))

    return [
        {"prompt": " ".join(choose.sample(WORDS, 2)), "chosen": reply("abcde"), "rejected": reply("13579")}
        for _ in range(count)
    ]


def turns(*texts):
    return [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(texts)]


def letters(prompt, reply):
    return sum(each.isascii() and each.isalpha() for each in reply)


def aligned(model, out, task, **options):
    """What the run came to."""
    given = {"data": pairs(48), "eval": pairs(16, seed=1), "steps": 4, "precision": "float32", "threads": 1}
    if task in ("ppo", "grpo"):
        given |= {"reward": letters, "max_tokens": 6, "batch_size": 4}
    return running.run(checked(model=model, out=out, task=task, **{"lr": 3e-3, **given, **options}))
