"""Seeded tiny models and tokenizers, made on the spot."""

import json

import torch
import transformers
from sentencepiece import SentencePieceProcessor, SentencePieceTrainer
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

from uwaga.nn import Network

SMOL, GPT2 = "HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"
GPT1, NEO = "openai-community/openai-gpt", "EleutherAI/gpt-neo-125m"
T5_SMALL, FLAN, BART_CNN = "google-t5/t5-small", "google/flan-t5-small", "facebook/bart-large-cnn"
ENGLISH = """The ferry left the harbour an hour late.
Nobody could find the driver of the lorry.
Most of the passengers were asleep, or pretending to be.
Was the lighthouse on the northern island still manned?
Marta stayed on deck and watched the coast sink behind them."""
GERMAN = """Die Fähre verließ den Hafen eine Stunde zu spät.
Niemand konnte den Fahrer des Lastwagens finden.
Die meisten Passagiere schliefen oder taten so.
War der Leuchtturm auf der nördlichen Insel noch besetzt?
Marta blieb an Deck und sah die Küste hinter ihnen versinken."""
PRECISIONS = ["float32", "bfloat16", "int8"]
VOCABULARY, CONTEXT = 300, 200
LLAMA = {
    "hidden_size": 72,
    "intermediate_size": 172,
    "num_hidden_layers": 2,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "max_position_embeddings": CONTEXT,
}
GPT = {"n_embd": 60, "n_head": 4, "n_layer": 2, "n_positions": CONTEXT}
JAMBA = {"num_hidden_layers": 4, "attn_layer_period": 4, "attn_layer_offset": 2, "num_experts": 4, "pad_token_id": None}
SHAPES = {
    **dict.fromkeys(("gpt2", "openai-gpt", "gpt_bigcode"), GPT),
    "gpt_neo": {"hidden_size": 60, "num_heads": 4, "num_layers": 2, "attention_types": [[["global", "local"], 1]]}
    | {"window_size": 20, "max_position_embeddings": CONTEXT},
    "bloom": {"hidden_size": 60, "n_head": 4, "n_layer": 2},
    "mamba": {"hidden_size": 64, "num_hidden_layers": 2, "pad_token_id": None},
    "rwkv": {"hidden_size": 64, "num_hidden_layers": 2, "rescale_every": 0},
    "jamba": LLAMA | JAMBA | {"use_mamba_kernels": False},
}
ANY_SHAPE = {"experts_implementation": "eager"}  # the default wants rows of whole vectors
BART = {"d_model": 60, "max_position_embeddings": CONTEXT, "encoder_layers": 2, "decoder_layers": 3}
BART |= {"encoder_attention_heads": 1, "decoder_attention_heads": 4, "encoder_ffn_dim": 70, "decoder_ffn_dim": 90}
T5 = {"d_model": 50, "d_kv": 12, "d_ff": 70, "num_heads": 3, "num_layers": 3, "num_decoder_layers": 2}
BERT = {"hidden_size": 60, "num_hidden_layers": 2, "num_attention_heads": 3, "intermediate_size": 77}
TEXT = {"vocab_size": VOCABULARY, "max_position_embeddings": CONTEXT}
ENCODERS = {
    **dict.fromkeys(("bert", "roberta", "xlm-roberta"), BERT | TEXT),
    "albert": BERT | TEXT | {"embedding_size": 20, "num_hidden_layers": 4, "num_hidden_groups": 2},
    "electra": BERT | TEXT | {"embedding_size": 20},
    "distilbert": TEXT | {"dim": 60, "n_layers": 2, "n_heads": 3, "hidden_dim": 77},
    "bart": BART | TEXT,
    "vit": BERT | {"image_size": [24, 40], "patch_size": 4},
    "swin": {
        "image_size": 48,
        "patch_size": 2,
        "embed_dim": 12,
        "depths": [2, 2, 2],
        "num_heads": [1, 2, 3],
        "window_size": 6,
    },
}
ENCODER_DECODERS = {"bart": BART, "marian": BART, "t5": T5, "mt5": T5}
TEMPLATE = (
    "{{ bos_token }}{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n"
    "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def perturb(module, seed=0):
    """Default weights are near the identity and hide faults, so every one is drawn afresh."""
    generator = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        for name, parameter in module.named_parameters():
            noise = torch.randn(parameter.shape, generator=generator)
            parameter.copy_(_scaled(name, noise))
    return module.eval()


def _scaled(name, noise):
    if name.endswith(("A_log", "time_decay", "log_rates")):  # from quick to so slow that a lost state shows to the end
        return 2 * noise - 4
    if "time_mix" in name or name.endswith("shares"):
        return 0.5 + 0.25 * noise
    if noise.ndim == 1:
        return 1 + 0.2 * noise if name.endswith("weight") else 0.2 * noise
    matrix = noise[0] if name.endswith("_proj") else noise  # transformers stacks its experts
    return noise * matrix[0].numel() ** -0.5


def reference(family="llama", seed=0, **settings):
    ids = {"vocab_size": VOCABULARY, "bos_token_id": None, "eos_token_id": None}
    config = transformers.AutoConfig.for_model(family, **{**ids, **SHAPES.get(family, LLAMA), **settings})
    return perturb(transformers.AutoModelForCausalLM.from_config(config, **ANY_SHAPE), seed)


def encoder_decoder(family="t5", seed=0, **settings):
    ids = {"vocab_size": VOCABULARY, "eos_token_id": 1, "pad_token_id": 0, "decoder_start_token_id": 0}
    config = transformers.AutoConfig.for_model(family, **{**ids, **ENCODER_DECODERS[family], **settings})
    model = transformers.AutoModelForSeq2SeqLM.from_config(config)
    sines = {name: each.clone() for name, each in model.named_parameters() if not each.requires_grad}
    perturb(model, seed).load_state_dict(sines, strict=False)
    if hasattr(model, "final_logits_bias"):
        model.final_logits_bias.normal_(0, 0.5, generator=torch.Generator().manual_seed(seed))
    return model


def encoder(family="bert", head="", seed=0, **settings):
    """`head` is the ending of transformers' class, such as ForMaskedLM."""
    config = transformers.AutoConfig.for_model(family, **{**ENCODERS[family], **settings})
    stem = type(config).__name__.removesuffix("Config")
    return perturb(getattr(transformers, stem + (head or "Model"))(config), seed)


def marian_folder(folder, source_text, target_text, separate=False, marks=(), **tokenizer_settings):
    """A random Marian model, with piece models trained on the two texts."""
    folder.mkdir(exist_ok=True)
    sides = []
    for name, text in (("source", source_text), ("target", target_text)):
        with open(folder / f"{name}.spm", "wb") as file:
            options = {"vocab_size": 90, "hard_vocab_limit": False, "character_coverage": 1, "minloglevel": 2}
            SentencePieceTrainer.train(sentence_iterator=iter(text.splitlines()), model_writer=file, **options)
        pieces = SentencePieceProcessor(model_file=str(folder / f"{name}.spm"))
        sides.append({pieces.id_to_piece(at) for at in range(3, len(pieces))})
    wordlists = [{*sides[0], *marks}, sides[1]] if separate else [{*sides[0], *sides[1], *marks}] * 2
    for name, words in zip(("vocab.json", "target_vocab.json"), wordlists, strict=True):
        (folder / name).write_text(
            json.dumps({word: at for at, word in enumerate(["<pad>", "</s>", "<unk>", *sorted(words)])})
        )
    edit_json(folder / "tokenizer_config.json", separate_vocabs=separate, **tokenizer_settings)
    sizes = {"vocab_size": len(wordlists[0]) + 3, "decoder_vocab_size": len(wordlists[1]) + 3}
    model = encoder_decoder("marian", **sizes, share_encoder_decoder_embeddings=not separate, forced_eos_token_id=1)
    model.save_pretrained(folder)
    return folder


def network(config, seed=0):
    return perturb(Network(config), seed)


def weights_of(module):
    return lambda name: iter([module.get_parameter(name).detach()])


def random_ids(count, seed=0, vocabulary=VOCABULARY):
    return torch.randint(vocabulary, (count,), generator=torch.Generator().manual_seed(seed)).tolist()


def error(got, want):
    """The largest difference, relative to the largest value."""
    assert got.shape == want.shape
    return float((got - want).detach().abs().max() / want.detach().abs().max())


def edit_json(file, *dropped, **changes):
    values = json.loads(file.read_text()) if file.exists() else {}
    file.write_text(json.dumps({key: value for key, value in values.items() if key not in dropped} | changes))


def byte_tokenizer():
    """One token for each byte and a few merges, then <s>, <|im_start|> and <|im_end|>. It adds <s> itself."""
    merges = [("E", "N"), ("?", "Ċ"), ("Ġ", "H"), ("ĠH", "E"), ("2", "0")]
    pieces = [*sorted(pre_tokenizers.ByteLevel.alphabet()), *map("".join, merges)]
    tokenizer = Tokenizer(models.BPE({piece: at for at, piece in enumerate(pieces)}, merges))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(["<s>", "<|im_start|>", "<|im_end|>"])
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", len(pieces))])
    return tokenizer


def piece_tokenizer():
    """In the manner of SentencePiece: ▁ for a space, one dropped at the start, and bytes for unknown characters."""
    merges = [("▁", "a"), ("▁", "O"), ("u", "p"), ("▁", "up")]
    pieces = [*(f"<0x{byte:02X}>" for byte in range(256)), *"▁Onceupoatim", *map("".join, merges)]
    tokenizer = Tokenizer(models.BPE({piece: at for at, piece in enumerate(pieces)}, merges, byte_fallback=True))
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    tokenizer.decoder = decoders.Sequence(steps)
    tokenizer.add_special_tokens(["<s>", "<|im_start|>", "<|im_end|>"])
    return tokenizer


def tokenizer_files(tokenizer, **settings):
    settings = {"bos_token": "<s>", "eos_token": "<|im_end|>", "chat_template": TEMPLATE, **settings}
    return {"tokenizer.json": tokenizer.to_str().encode(), "tokenizer_config.json": json.dumps(settings).encode()}


def save_with_tokenizer(model, folder, tokenizer=None):
    model.save_pretrained(folder)
    for name, content in tokenizer_files(tokenizer or byte_tokenizer()).items():
        (folder / name).write_bytes(content)
    return folder
