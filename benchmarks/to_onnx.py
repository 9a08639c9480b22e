"""python to_onnx.py export|fuse|quantize SOURCE TARGET, in the peers' environment. TARGET is a new folder."""

import json
import shutil
import sys
from pathlib import Path

import torch


class Bert(torch.nn.Module):
    """BERT's layers, with attention spelt in the one way that ONNX Runtime's optimiser knows how to fuse."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, input_ids, attention_mask):
        tables, positions = self.model.embeddings, self.model.embeddings.position_ids[:, : input_ids.shape[1]]
        x = tables.word_embeddings(input_ids) + tables.token_type_embeddings.weight[0]
        x = tables.LayerNorm(x + tables.position_embeddings(positions))
        mask = (1.0 - attention_mask[:, None, None, :].float()) * -10000.0
        for layer in self.model.encoder.layer:
            own = layer.attention.self
            heads, size = own.num_attention_heads, own.attention_head_size
            q, k, v = (
                y.view(*y.shape[:2], heads, size).permute(0, 2, 1, 3) for y in (own.query(x), own.key(x), own.value(x))
            )
            mixed = ((q @ k.transpose(-1, -2) / size**0.5 + mask).softmax(-1) @ v).permute(0, 2, 1, 3)
            x = layer.attention.output(mixed.reshape(*mixed.shape[:2], heads * size), x)
            x = layer.output(layer.intermediate(x), x)
        return x


def export(source, target):
    from transformers import AutoConfig, AutoModel, AutoModelForImageClassification

    if size := getattr(AutoConfig.from_pretrained(source), "image_size", None):
        model = AutoModelForImageClassification.from_pretrained(source, attn_implementation="eager")
        inputs, axes = {"pixel_values": torch.zeros(2, 3, size, size)}, {0: "batch"}
    else:
        model, ids = Bert(AutoModel.from_pretrained(source)), torch.ones(2, 8, dtype=torch.int64)
        inputs, axes = {"input_ids": ids, "attention_mask": ids.clone()}, {0: "batch", 1: "length"}
    options = {"input_names": list(inputs), "dynamic_axes": dict.fromkeys(inputs, axes), "opset_version": 17}
    with torch.no_grad():
        torch.onnx.export(model.eval(), tuple(inputs.values()), target / "model.onnx", dynamo=False, **options)


def fuse(source, target):
    from onnxruntime.transformers.optimizer import optimize_model

    kind = json.loads((source / "config.json").read_text())["model_type"]
    model = optimize_model(str(source / "model.onnx"), kind)
    if kind == "bert" and not model.get_fused_operator_statistics()["Attention"]:
        raise RuntimeError("ONNX Runtime's optimiser left attention unfused, which would slow it unfairly")
    model.save_model_to_file(str(target / "model.onnx"))


def quantize(source, target):
    """Only the products: its integer convolution is slower than the float one."""
    from onnx import TensorProto
    from onnxruntime.quantization import quantize_dynamic

    options = {"per_channel": True, "extra_options": {"DefaultTensorType": TensorProto.FLOAT}}
    quantize_dynamic(source / "model.onnx", target / "model.onnx", ["MatMul", "Attention"], **options)


if __name__ == "__main__":
    step, source, target = sys.argv[1], *map(Path, sys.argv[2:])
    target.mkdir()
    shutil.copy(source / "config.json", target)
    {"export": export, "fuse": fuse, "quantize": quantize}[step](source, target)
