"""Each engine behind the same two calls, at the settings that were fastest for it.

generate(prompts, count) continues each prompt greedily by exactly `count` tokens, and returns them.
logits(ids) gives the logits at every position.
"""

import ctypes
import inspect
import json
import re
import textwrap
import time
from unittest.mock import patch

import numpy as np

STREAMS, LONGEST = 16, 640


def count_parameters(module):
    return sum(each.numel() for each in module.parameters())


def count_active(module):
    """The parameters, less those of the experts that a token does not choose."""
    from uwaga.nn.experts import Experts

    idle = (each.experts[each.config.chosen :] for each in module.modules() if isinstance(each, Experts))
    return count_parameters(module) - sum(map(count_parameters, idle))


class Uwaga:
    def __init__(self, path, threads, precision):
        import uwaga

        self.model = uwaga.load(path, precision=precision, threads=threads)

    def generate(self, prompts, count):
        return [each.tokens for each in self.model.generate(prompts, max_tokens=count, temperature=0, ignore_eos=True)]

    def logits(self, ids):
        return self.model.logits(ids).numpy()

    def token_times(self, prompt, count):
        """The seconds from the start to each new token, by the end of the step that drew it."""
        runner, ends = self.model.engine.runner, []
        step = runner.step

        def noted(*arguments):
            choices = step(*arguments)
            ends.extend(time.perf_counter() for _ in choices)
            return choices

        with patch.object(runner, "step", noted):
            started = time.perf_counter()
            self.generate([prompt], count)
        return [end - started for end in ends]

    def facts(self):
        from uwaga.nn import outline

        runner, counters = self.model.engine.runner, self.model.engine.scheduler.counters
        if counters.reused_tokens:
            raise RuntimeError("a timed prompt was found in the prefix cache")
        network = outline(self.model.config)
        last, looked_up = network.blocks[-1].mixer, 0 if network.config.tied else network.embedding.weight.numel()
        return {
            "weight_bytes": runner.weight_bytes,
            "page_bytes": counters.most_pages * runner.page_bytes,
            "vocabulary": self.model.config.vocabulary,
            "parameters": count_parameters(network),
            "token_parameters": count_active(network) - looked_up,
            "prefill_parameters": count_active(network.blocks[:-1]) + count_active(last) - count_active(last.output),
        }


def _mend_rwkv():
    """transformers' RWKV shifts [streams, width] into [streams, 1, width]: wrong tokens, for the square of the work."""
    from transformers.models.rwkv import modeling_rwkv as rwkv

    for layer, method in ((rwkv.RwkvSelfAttention, "extract_key_value"), (rwkv.RwkvFeedForward, "forward")):
        source, mended = textwrap.dedent(inspect.getsource(getattr(layer, method))), {}
        exec(re.sub(r"(shifted = state\[\d\]\[:, )(?=:)", r"\1None, ", source), vars(rwkv), mended)
        setattr(layer, method, mended[method])


class Transformers:
    def __init__(self, path, threads, dtype):
        import torch
        from transformers import AutoModelForCausalLM

        torch.set_num_threads(threads)
        torch.set_grad_enabled(False)
        self.tensor = torch.tensor
        self.model = AutoModelForCausalLM.from_pretrained(path, dtype=dtype)
        self.model.generation_config.eos_token_id = None
        if self.model.config.model_type == "rwkv":
            _mend_rwkv()

    def generate(self, prompts, count):
        ids = self.tensor(prompts)
        mask = ids.new_ones(ids.shape)
        out = self.model.generate(ids, attention_mask=mask, max_new_tokens=count, do_sample=False, pad_token_id=0)
        return out[:, ids.shape[1] :].tolist()

    def logits(self, ids):
        return self.model(self.tensor([ids])).logits[0].float().numpy()

    def facts(self):
        return {"weight_bytes": sum(each.nbytes for each in self.model.parameters())}


class CTranslate2:
    def __init__(self, path, threads):
        import ctranslate2

        self.generator = ctranslate2.Generator(path, compute_type="int8", intra_threads=threads)
        with open(f"{path}/vocabulary.json") as file:
            self.words = json.load(file)

    def generate(self, prompts, count):
        words = [[self.words[token] for token in prompt] for prompt in prompts]
        results = self.generator.generate_batch(words, max_length=count, end_token=[], include_prompt_in_result=False)
        return [result.sequences_ids[0] for result in results]

    def logits(self, ids):
        return np.array(self.generator.forward_batch([ids]))[0]


class OpenVino:
    def __init__(self, path, threads, paged, **properties):
        import openvino_genai as genai

        self.genai, self.path, self.paged = genai, path, paged
        self.properties = {"INFERENCE_NUM_THREADS": threads, **properties}
        if paged:
            scheduler = genai.SchedulerConfig()
            scheduler.enable_prefix_caching, scheduler.max_num_batched_tokens = False, paged
            self.pipeline = genai.ContinuousBatchingPipeline(path, scheduler, "CPU", self.properties)
        else:
            self.pipeline = genai.LLMPipeline(path, "CPU", ATTENTION_BACKEND="SDPA", **self.properties)

    def generate(self, prompts, count):
        from openvino import Tensor

        config = self.genai.GenerationConfig(max_new_tokens=count, ignore_eos=True)
        if not self.paged:
            return self.pipeline.generate(Tensor(np.array(prompts)), config).tokens
        results = self.pipeline.generate([Tensor(np.array([prompt])) for prompt in prompts], [config] * len(prompts))
        return [result.m_generation_ids[0] for result in results]

    def logits(self, ids):
        """The pipelines give no logits, so these come from the same model, compiled with the same properties."""
        import openvino

        if not hasattr(self, "compiled"):
            self.compiled = openvino.compile_model(f"{self.path}/openvino_model.xml", "CPU", self.properties)
        ids = np.array([ids])
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "position_ids": np.arange(ids.size)[None]}
        return self.compiled.create_infer_request().infer({**inputs, "beam_idx": np.zeros(1, np.int32)})[0][0]


class LlamaCpp:
    """Through its C interface, as its own batched benchmark drives it."""

    def __init__(self, path, threads, flash):
        import llama_cpp

        self.lib = lib = llama_cpp
        lib.llama_backend_init()
        model = lib.llama_model_load_from_file(path.encode(), lib.llama_model_default_params())
        settings = lib.llama_context_default_params()
        settings.n_ctx, settings.n_seq_max, settings.n_batch = STREAMS * LONGEST, STREAMS, 2048
        settings.n_threads = settings.n_threads_batch = threads
        settings.flash_attn_type = int(flash)
        self.context, self.batch = lib.llama_init_from_model(model, settings), lib.llama_batch_init(2048, 0, 1)
        self.vocabulary = lib.llama_vocab_n_tokens(lib.llama_model_get_vocab(model))

    def _decode(self, rows):
        """Each row is (token, position, sequence, whether its logits are wanted)."""
        batch = self.batch
        batch.n_tokens = len(rows)
        for at, (token, position, sequence, wanted) in enumerate(rows):
            batch.token[at], batch.pos[at], batch.logits[at] = token, position, wanted
            batch.n_seq_id[at], batch.seq_id[at][0] = 1, sequence
        if self.lib.llama_decode(self.context, batch):
            raise RuntimeError("llama_decode failed")
        found = (self.lib.llama_get_logits_ith(self.context, at) for at, row in enumerate(rows) if row[3])
        kind = ctypes.c_float * self.vocabulary
        return [np.frombuffer(kind.from_address(ctypes.addressof(each.contents)), np.float32) for each in found]

    def _clear(self):
        self.lib.llama_memory_clear(self.lib.llama_get_memory(self.context), False)

    def generate(self, prompts, count):
        self._clear()
        length, new = len(prompts[0]), [[] for _ in prompts]
        rows = [(token, at, s, at == length - 1) for s, prompt in enumerate(prompts) for at, token in enumerate(prompt)]
        for position in range(length, length + count):
            for tokens, logits in zip(new, self._decode(rows), strict=True):
                tokens.append(int(logits.argmax()))
            rows = [(tokens[-1], position, sequence, True) for sequence, tokens in enumerate(new)]
        return new

    def logits(self, ids):
        self._clear()
        return np.stack(self._decode([(token, at, 0, True) for at, token in enumerate(ids)]))
