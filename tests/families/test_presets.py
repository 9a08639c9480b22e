"""The encoder-decoder of 2017, against PyTorch's own, and the format that it is saved in."""

import json
import math

import pytest
import torch
from safetensors.torch import save_file

import uwaga
from tests.support import edit_json, error, perturb, random_ids
from uwaga.checkpoint import Fresh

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
    edit_json(tmp_path / "config.json", format_version=2)
    with pytest.raises(uwaga.UwagaError, match="format version 2; upgrade"):
        uwaga.load(tmp_path)


@pytest.mark.parametrize(("name", "millions"), [("transformer-base", 65), ("transformer-big", 213)])
def test_sizes_are_near_the_papers(name, millions):
    assert sum(each.numel() for each in Fresh(name, {}, 0).outline.parameters()) == pytest.approx(
        millions * 1e6, rel=0.03
    )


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
    ],
)
def test_mistakes(name, overrides, message):
    with pytest.raises(uwaga.UwagaError, match=message):
        uwaga.create(name, **overrides)
