"""Each engine that reads texts or images, behind one call: encode(inputs), with tokenising and decoding included.

Texts give their mean-pooled vectors, and the names of images' files their likeliest classes.
`shape` is that of every input, where all have the same: a peer that can is then compiled for it.
A `parallel` peer runs one batch on each thread, instead of all its threads on one batch.
"""

import json
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image
from tokenizers import Tokenizer


def tokenizer_of(source):
    tokenizer = Tokenizer.from_file(f"{source}/tokenizer.json")
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer


class Uwaga:
    def __init__(self, source, threads, precision):
        import uwaga

        self.model = uwaga.load(source, precision=precision, threads=threads)
        self.encode = self._classify if self.model.config.image else self._embed
        if self.model.config.image:  # by identity, since two classes are named "crane"
            self.classes = {id(label): at for at, label in enumerate(self.model.labels)}

    def _embed(self, texts):
        return self.model.embed(texts[0])[None] if len(texts) == 1 else self.model.embed(texts)

    def _classify(self, files):
        return np.array([self.classes[id(best.label)] for (best,) in self.model.classify([*map(Path, files)], top=1)])


class Peer:
    """What the peers share. Each has load(streams, fixed, **settings), which gives a function of a batch's arrays."""

    def __init__(self, source, threads, shape=None):
        self.threads, self.shape, self.loaded = threads, shape, None
        self.pool = ThreadPoolExecutor(threads)
        if (file := Path(source, "preprocessor_config.json")).exists():
            images, self.encode = json.loads(file.read_text()), self._classify
            mean, spread = (np.float32(images[name])[:, None, None] for name in ("image_mean", "image_std"))
            self.scale, self.shift = 1 / 255 / spread, -mean / spread
            self.resample = images.get("resample", Image.Resampling.BILINEAR)
        else:
            self.tokenizer, self.encode = tokenizer_of(source), self._embed

    def configure(self, batch, parallel, **settings):
        self.batch, self.map = batch, self.pool.map if parallel else map
        wanted = {"streams": self.threads if parallel else 1, "fixed": self.shape and [batch, *self.shape], **settings}
        if wanted != self.loaded:
            self.forward = None  # frees the last one first
            self.forward, self.loaded = self.load(**wanted), wanted

    def _embed(self, texts):
        """Longest first, in batches that each have the tokens of `batch` texts of the mean length."""
        if len(texts) == 1:
            return self._vectors([self.tokenizer.encode(texts[0]).ids])
        rows = [each.ids for each in self.tokenizer.encode_batch_fast(texts)]
        lengths = np.array([len(row) for row in rows])
        order, count = np.argsort(-lengths), -(-len(rows) // self.batch)
        middles = lengths[order].cumsum() - lengths[order] / 2
        cuts = np.searchsorted(middles, np.arange(1, count) * lengths.sum() / count)
        batches = [[rows[at] for at in part] for part in np.split(order, cuts) if len(part)]
        return np.concatenate([*self.map(self._vectors, batches)])[np.argsort(order)]

    def _vectors(self, rows):
        lengths = np.array([len(row) for row in rows])
        mask = np.arange(lengths.max()) < lengths[:, None]
        ids = np.zeros(mask.shape, np.int64)
        ids[mask] = np.concatenate(rows)
        states = self.forward(input_ids=ids, attention_mask=mask.astype(np.int64))
        return np.array([each[:length].sum(0) / length for each, length in zip(states, lengths.tolist(), strict=True)])

    def _classify(self, files):
        pixels = np.empty((len(files), *self.shape), np.float32)
        list(self.pool.map(self._prepare, files, pixels))
        batches = np.split(pixels, len(files) // self.batch)
        return np.concatenate([*self.map(lambda batch: self.forward(pixel_values=batch).argmax(-1), batches)])

    def _prepare(self, file, pixels):
        with Image.open(file) as image:
            image = (image if image.mode == "RGB" else image.convert("RGB")).resize(self.shape[:0:-1], self.resample)
        pixels[:] = np.asarray(image).transpose(2, 0, 1)
        pixels *= self.scale
        pixels += self.shift


class OnnxRuntime(Peer):
    def load(self, streams, fixed, path):
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = self.threads // streams
        for name, size in zip(("batch", "length"), fixed or (), strict=False):
            options.add_free_dimension_override_by_name(name, size)
        session = onnxruntime.InferenceSession(f"{path}/model.onnx", options, ["CPUExecutionProvider"])
        return lambda **inputs: session.run(None, inputs)[0]


class OpenVino(Peer):
    def load(self, streams, fixed, path, **properties):
        import openvino

        core, own = openvino.Core(), threading.local()
        model = core.read_model(f"{path}/openvino_model.xml")
        if fixed:
            model.reshape({each.any_name: fixed for each in model.inputs})
        properties |= {"INFERENCE_NUM_THREADS": self.threads, "NUM_STREAMS": str(streams)}
        compiled = core.compile_model(model, "CPU", properties)

        def forward(**inputs):
            if not hasattr(own, "request"):
                own.request = compiled.create_infer_request()
            if len(compiled.inputs) > len(inputs):
                inputs["token_type_ids"] = np.zeros_like(inputs["input_ids"])
            return own.request.infer(inputs, share_inputs=True, share_outputs=True)[0]

        return forward


class CTranslate2(Peer):
    def load(self, streams, fixed, path, precision, **switches):
        os.environ.update(switches)
        import ctranslate2

        threads = {"inter_threads": streams, "intra_threads": self.threads // streams}
        encoder = ctranslate2.Encoder(path, compute_type=precision, **threads)

        def forward(input_ids, attention_mask):
            ids, lengths = input_ids.astype(np.int32), attention_mask.sum(1, np.int32)
            output = encoder.forward_batch(*map(ctranslate2.StorageView.from_array, (ids, lengths)))
            return np.array(output.last_hidden_state)

        return forward


class Transformers(Peer):
    def load(self, streams, fixed, path, dtype):
        import torch
        from transformers import AutoModel, AutoModelForImageClassification

        if self.encode == self._classify:
            model = AutoModelForImageClassification.from_pretrained(path, dtype=dtype)
        else:
            model = AutoModel.from_pretrained(path, dtype=dtype, add_pooling_layer=False)

        @torch.inference_mode()
        def forward(**inputs):
            if torch.get_num_threads() != self.threads // streams:  # each calling thread has its own count
                torch.set_num_threads(self.threads // streams)
            inputs = {name: torch.from_numpy(each) for name, each in inputs.items()}
            inputs = {name: each.to(model.dtype) if each.is_floating_point() else each for name, each in inputs.items()}
            return model(**inputs)[0].float().numpy()

        return forward
