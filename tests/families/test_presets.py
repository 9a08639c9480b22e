"""The presets: their sizes, their first weights, and the formats that they are saved in."""

import json
import math

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

import uwaga
from tests.support import edit_json, error, perturb, random_ids
from uwaga.checkpoint import Fresh
from uwaga.checkpoint.summary import summarise
from uwaga.families.presets import PRESETS

SMALL = {"vocabulary": 300, "context": 100, "width": 24, "layers": 2, "heads": 4, "feed_forward": 40}
SOURCE, TARGET = random_ids(70), random_ids(45, seed=1)


def stored_in_version_1(theirs, embedding):
    """The tensors of a torch.nn.Transformer, under the names of that format. These names must never change here."""
    tensors = {"embedding.weight": embedding}
    for side, stack in (("encoder.", theirs.encoder), ("", theirs.decoder)):
        modules = {"norm": stack.norm} if stack.norm else {}
        for at, layer in enumerate(stack.layers):
            block = f"blocks.{at}"
            modules |= {
                f"{block}.mixer_norm": layer.norm1,
                f"{block}.mixer.output": layer.self_attn.out_proj,
                f"{block}.feed_forward_norm": layer.norm2 if side else layer.norm3,
                f"{block}.feed_forward.expand": layer.linear1,
                f"{block}.feed_forward.output": layer.linear2,
            }
            for kind in ("weight", "bias"):
                tensors[f"{side}{block}.mixer.project.{kind}"] = getattr(layer.self_attn, f"in_proj_{kind}")
                if not side:
                    parts = getattr(layer.multihead_attn, f"in_proj_{kind}").tensor_split([embedding.shape[1]])
                    tensors[f"{block}.cross.query.{kind}"], tensors[f"{block}.cross.project.{kind}"] = parts
            if not side:
                modules |= {f"{block}.cross_norm": layer.norm2, f"{block}.cross.output": layer.multihead_attn.out_proj}
        tensors |= {
            f"{side}{name}.{kind}": each for name, module in modules.items() for kind, each in module.named_parameters()
        }
    return {name: each.detach().clone() for name, each in tensors.items()}


def twin(shape, place):
    """PyTorch's model with the paper's embeddings: its weights by our names, and its logits."""
    width, layers = shape["width"], shape["layers"]
    theirs = torch.nn.Transformer(
        width, shape["heads"], layers, layers, shape["feed_forward"], 0, norm_first=place == "before"
    )
    if place == "after":  # the paper has no norm after the last block's own
        theirs.encoder.norm = theirs.decoder.norm = None
    embedding = perturb(torch.nn.Embedding(shape["vocabulary"], width)).weight

    def embedded(ids):
        waves = [(wave, 10_000 ** (2 * i / width)) for i in range(width // 2) for wave in (math.sin, math.cos)]
        return embedding[ids] * width**0.5 + torch.tensor(
            [[wave(at / span) for wave, span in waves] for at in range(len(ids))]
        )

    mask = theirs.generate_square_subsequent_mask(len(TARGET))
    logits = perturb(theirs)(embedded(SOURCE), embedded(TARGET), tgt_mask=mask) @ embedding.T
    return stored_in_version_1(theirs, embedding), logits


@pytest.mark.filterwarnings("ignore:enable_nested_tensor")
@pytest.mark.parametrize("place", ["after", "before"])
def test_transformer_base_equals_pytorchs(place):
    weights, want = twin({"vocabulary": 300, "width": 512, "layers": 6, "heads": 8, "feed_forward": 2048}, place)
    model = uwaga.create("transformer-base", vocabulary=300, **{"norm_place": place} if place == "before" else {})
    model.network.load_state_dict(weights)
    assert error(model.network(torch.tensor(SOURCE), torch.tensor(TARGET)), want) < 1e-4
    assert error(model.logits(SOURCE, TARGET), want) < 1e-4


@pytest.mark.filterwarnings("ignore:enable_nested_tensor")
@pytest.mark.parametrize("place", ["after", "before"])
def test_format_version_1_opens(tmp_path, place):
    weights, want = twin(SMALL, place)
    save_file(weights, tmp_path / "model.safetensors")
    settings = {"activation": "relu", "norm_place": place, "decoder_start_token_id": 0, "eos_token_id": 1}
    edit_json(
        tmp_path / "config.json", model_type="uwaga", format_version=1, tie_word_embeddings=True, **SMALL, **settings
    )
    assert error(uwaga.load(tmp_path).logits(SOURCE, TARGET), want) < 1e-4
    edit_json(tmp_path / "config.json", format_version=3)
    with pytest.raises(uwaga.UwagaError, match="format version 3; upgrade"):
        uwaga.load(tmp_path)


MILLIONS = {  # as published
    **{"transformer-base": 65, "transformer-big": 213, "gpt1": 117, "bert-base": 110, "bert-large": 340},
    **{"gpt2-124m": 124, "gpt2-355m": 355, "gpt2-774m": 774, "gpt2-1.5b": 1558},
    **{"gpt3-125m": 125, "gpt3-350m": 350, "gpt3-760m": 760, "gpt3-1.3b": 1300, "gpt3-2.7b": 2700, "gpt3-6.7b": 6700},
    **{"gpt3-13b": 13_000, "gpt3-175b": 175_000, "llama-7b": 6700, "llama-13b": 13_000, "llama-33b": 32_500},
    **{"llama-65b": 65_200, "llama2-7b": 6700, "llama2-13b": 13_000, "llama2-70b": 70_000, "llama3-8b": 8000},
    **{"llama3-70b": 70_000, "mamba-130m": 130, "rwkv-169m": 169, "mixtral-8x7b": 47_000, "jamba-52b": 52_000},
}
STOCK = ["gpt1", "gpt2-124m", "gpt3-175b", "bert-large", "llama-7b", "llama3-8b"]
STOCK += ["mamba-130m", "rwkv-169m", "mixtral-8x7b", "jamba-52b"]


def small(name):
    sizes = SMALL | {"layers": 5, "kv_heads": 2, "window": 9, "experts": 3}
    return uwaga.create(name, **{word: size for word, size in sizes.items() if word in PRESETS[name].words})


@pytest.mark.parametrize("name", MILLIONS)
def test_sizes_are_near_the_papers(name):
    assert summarise(name)["parameters"] == pytest.approx(MILLIONS[name] * 1e6, rel=0.03)


@pytest.mark.parametrize("name", STOCK)
def test_a_stock_familys_preset_loads_in_transformers(name, tmp_path):
    model, ids = small(name), torch.tensor([TARGET])
    model.save(tmp_path)
    auto = transformers.AutoModelForCausalLM if model.config.generates else transformers.AutoModelForMaskedLM
    theirs, report = auto.from_pretrained(tmp_path, output_loading_info=True)
    assert not any(report.values())
    assert error(model.network(ids), theirs(ids).logits) < 1e-4
    assert uwaga.load(tmp_path).config == model.config
    assert (model.config.width, len(model.config.mixers), model.config.vocabulary) == (24, 5, 300)
    assert (theirs.config.eos_token_id or 0) < 300
    assert summarise(tmp_path)["parameters"] == theirs.num_parameters()


@pytest.mark.parametrize("name", [*(name for name in STOCK if "bert" not in name), "lstm", "lstm-attention"])
def test_first_weights_are_undecided_and_learn(name, tmp_path):
    model, text = small(name), TARGET[:12]
    source = [[SOURCE[:9]]] * bool(model.config.encoder)
    optimiser, losses = torch.optim.Adam(model.network.parameters(), lr=0.01), []
    for _ in range(12):
        optimiser.zero_grad()
        losses.append(model.network.loss(*source, [text]))
        losses[-1].backward()
        optimiser.step()
    assert losses[0].item() == pytest.approx(math.log(300), rel=0.1)
    assert losses[-1] < losses[0] - 2
    model.save(tmp_path)
    given = [*(each[0] for each in source), text]
    assert error(uwaga.load(tmp_path).logits(*given), model.network(*map(torch.tensor, given))) < 1e-4


def test_gpt3_alternates_dense_and_local_attention():
    mixers = Fresh("gpt3-125m", {"layers": 3, "window": 7}, 0).config.mixers
    assert [mixer.window for mixer in mixers] == [None, 7, None]


def test_forget_gates_start_open():
    fresh = Fresh("lstm-attention", {"width": 4}, 0)
    assert next(fresh.blocks("blocks.0.mixer.project.bias")).tolist() == [0] * 4 + [1] * 4 + [0] * 8
    assert next(fresh.blocks("encoder.blocks.0.mixer.project.bias")).tolist() == [0, 0, 1, 1, 0, 0, 0, 0] * 2


def test_the_lstms_stored_format(tmp_path):
    """These keys and names must never change here."""
    uwaga.create("lstm-attention", vocabulary=9, width=4, layers=1).save(tmp_path)
    stored = {"model_type": "uwaga", "format_version": 1, "network": "lstm-attention", "vocabulary": 9, "width": 4}
    assert json.loads((tmp_path / "config.json").read_text()).items() >= stored.items()
    layers = ["norm", "blocks.0.mixer_norm", "blocks.0.mixer.project"]
    layers += [f"encoder.{name}" for name in layers] + [
        f"blocks.0.cross{end}" for end in ("_norm", ".query", ".output")
    ]
    lone = {"embedding.weight", "blocks.0.cross.key.weight", "blocks.0.cross.score"}
    lone |= {"blocks.0.mixer.recurrent", "encoder.blocks.0.mixer.recurrent"}
    paired = {f"{name}.{kind}" for name in layers for kind in ("weight", "bias")}
    assert load_file(tmp_path / "model.safetensors").keys() == lone | paired
    edit_json(tmp_path / "config.json", network="gru")
    with pytest.raises(uwaga.UwagaError, match="network is 'gru'"):
        uwaga.load(tmp_path)


def test_a_new_model_follows_its_seed_learns_and_is_saved(tmp_path):
    model, ids = uwaga.create("transformer-base", **SMALL), torch.tensor([0, 7, 8, 9, 1])
    assert model.logits(SOURCE, TARGET).equal(uwaga.create("transformer-base", **SMALL).logits(SOURCE, TARGET))
    assert not model.logits(SOURCE, TARGET).equal(
        uwaga.create("transformer-base", seed=1, **SMALL).logits(SOURCE, TARGET)
    )
    optimiser = torch.optim.Adam(model.network.parameters(), lr=0.01)
    for _ in range(40):
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(model.network(torch.tensor(SOURCE), ids[:-1]), ids[1:]).backward()
        optimiser.step()
    model.save(tmp_path)
    assert (
        json.loads((tmp_path / "config.json").read_text()).items()
        >= {"model_type": "uwaga", "format_version": 1}.items()
    )
    assert uwaga.load(tmp_path).generate(SOURCE).tokens == model.generate(SOURCE).tokens == [7, 8, 9, 1]


@pytest.mark.parametrize(
    ("name", "overrides", "message"),
    [
        ("transformer", {}, "there are transformer-base, transformer-big"),
        ("transformer-base", {"layer": 2}, "did you mean layers"),
        ("transformer-base", {"width": 100}, "the setting width is 100.*multiples of heads"),
        ("transformer-base", {"norm_place": "pre"}, r"before \(Pre-LN\)"),
        ("transformer-base", {"layers": 0}, "the setting layers must be"),
        ("transformer-big", {"width": 1 << 20}, "MB of memory"),
        ("gpt3-175b", {}, "needs 698,.* MB of memory"),
        ("gpt2", {}, "no preset 'gpt2'.*gpt2-124m"),
        ("gpt2-124m", {"kv_heads": 2}, "no setting kv_heads; it has vocabulary, width"),
        ("gpt2-124m", {"width": 100}, "the setting heads is 12.*divisors of the width"),
        ("gpt3-125m", {"layers": "2"}, "the setting layers must be"),
        ("llama3-8b", {"heads": 4}, "the setting kv_heads is 8.*divisors of heads"),
        ("llama-7b", {"width": 96}, "the preset gives heads of size 3"),
        ("mixtral-8x7b", {"experts": 2, "chosen_experts": 3}, "the setting chosen_experts must be .* from 1 to 2"),
        ("lstm-attention", {"width": 5}, "the setting width is 5.*even"),
    ],
)
def test_mistakes(name, overrides, message):
    with pytest.raises(uwaga.UwagaError, match=message):
        uwaga.create(name, **overrides)


@pytest.mark.parametrize("name", ["llama", "bert", "t5", "vit", "swin", "mamba", "rwkv", "jamba"])
def test_a_tiny_preset_loads_in_transformers(name, tmp_path):
    model = uwaga.create(f"{name}-tiny")
    network, ids = perturb(model.network), torch.tensor([TARGET[:9]])
    model.save(tmp_path)
    (architecture,) = json.loads((tmp_path / "config.json").read_text())["architectures"]
    theirs, report = getattr(transformers, architecture).from_pretrained(tmp_path, output_loading_info=True)
    assert not any(report.values())
    given = torch.randn(2, 3, 32, 32) if model.config.image else ids
    want = theirs(given, **{"decoder_input_ids": ids} if model.config.encoder else {}).logits
    assert error(network(given, *[ids] * bool(model.config.encoder)), want) < 1e-4
    assert uwaga.load(tmp_path).config == model.config


@pytest.mark.parametrize("name", ["gpt-tiny", "transformer-tiny"])
@pytest.mark.parametrize(
    ("positions", "norm_place", "kv_heads"),
    [
        *[("sinusoidal", "before", 1), ("learned", "after", 2), ("rotary", "before", 2), ("rotary", "after", 4)],
        *[("relative", "before", 2), ("alibi", "after", 2), ("none", "before", 4)],
    ],
)
def test_our_own_presets_take_any_choices(tmp_path, name, positions, norm_place, kv_heads):
    model = uwaga.create(name, **SMALL, positions=positions, norm_place=norm_place, kv_heads=kv_heads)
    network, given = perturb(model.network), [SOURCE, TARGET][not model.config.encoder :]
    assert type(network.positions).__name__.lower() == {"none": "positions"}.get(positions, positions)
    assert (model.config.norm_place, model.config.mixers[0].kv_heads) == (norm_place, kv_heads)
    model.save(tmp_path)
    assert json.loads((tmp_path / "config.json").read_text())["format_version"] == 2
    assert error(uwaga.load(tmp_path).logits(*given), network(*map(torch.tensor, given))) < 1e-4


def test_gpt_tinys_layers_start_silent_and_follow_the_width():
    fresh = Fresh("gpt-tiny", {"width": 64}, 0)
    assert fresh.config.feed_forward.width == 256
    for name, _ in fresh.outline.named_parameters():
        assert next(fresh.blocks(name)).any() != name.endswith("output.weight")


def test_a_small_preset_is_still_of_its_family():
    mixers = Fresh("jamba-52b", {"layers": 2}, 0).config.mixers
    assert [type(mixer).__name__ for mixer in mixers] == ["MambaConfig", "AttentionConfig"]
    with pytest.raises(uwaga.UwagaError, match=r"width is 100.*multiples of heads"):
        uwaga.create("llama-7b", width=100, heads=8)
