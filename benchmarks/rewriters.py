"""Each engine that turns texts into texts, behind one call: rewrite(texts), with tokenising included.

`job` holds the checkpoint's settings for the task, under the names that transformers gives them.
A `parallel` peer runs one batch on each thread, instead of all its threads on one batch.
"""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
from tokenizers import Tokenizer


class Uwaga:
    """It finds the other settings in the checkpoint."""

    def __init__(self, path, threads, job, precision):
        import uwaga

        self.model = uwaga.load(path, precision=precision, threads=threads)
        self.rewrite = self.model.summarize
        if "target" in job:
            self.rewrite = partial(self.model.translate, source="en", target=job["target"], beams=job["num_beams"])

    def facts(self):
        if self.model.engine.scheduler.counters.reused_tokens:
            raise RuntimeError("a timed text was found in the prefix cache")
        return {}


class CTranslate2:
    def __init__(self, path, tokenizer, threads, job, precision, batch=0, parallel=False, **switches):
        os.environ.update(switches)
        import ctranslate2

        streams = threads if parallel else 1
        self.tokenizer, self.prefix = Tokenizer.from_file(tokenizer), job.get("prefix", "")
        self.translator = ctranslate2.Translator(
            path, compute_type=precision, inter_threads=streams, intra_threads=threads // streams
        )
        self.forced = [self.tokenizer.id_to_token(job["forced_bos_token_id"])] if "forced_bos_token_id" in job else []
        self.options = {
            "max_batch_size": batch,
            "batch_type": "tokens",
            "beam_size": job["num_beams"],
            "length_penalty": job.get("length_penalty", 1),
            "no_repeat_ngram_size": job.get("no_repeat_ngram_size", 0),
            "min_decoding_length": job.get("min_length", 1) - 1,  # transformers counts the start token
            "max_decoding_length": job["max_length"] - 1 - ("forced_eos_token_id" in job),
        }

    def rewrite(self, texts):
        sources = [each.tokens for each in self.tokenizer.encode_batch([self.prefix + text for text in texts])]
        starts = [self.forced] * len(texts) if self.forced else None
        results = self.translator.translate_batch(sources, starts, **self.options)
        return self.tokenizer.decode_batch([[*map(self.tokenizer.token_to_id, each.hypotheses[0])] for each in results])


class OpenVino:
    """Drives the models that optimum-intel exports directly, which is much faster than its own generate()."""

    def __init__(self, path, tokenizer, threads, job, batch=1, parallel=False, **properties):
        import openvino

        streams = threads if parallel else 1
        properties |= {"INFERENCE_NUM_THREADS": threads // streams, "ENABLE_CPU_PINNING": not parallel}
        self.tokenizer, self.job, self.batch = Tokenizer.from_file(tokenizer), job, batch
        self.own = threading.local()

        def prepare():
            """Each thread compiles its own: streams that share one stateful decoder fail now and then."""
            files = (f"{path}/openvino_{half}_model.xml" for half in ("encoder", "decoder"))
            models = (openvino.Core().compile_model(file, "CPU", properties) for file in files)
            self.own.encoder, self.own.decoder = (model.create_infer_request() for model in models)

        self.pool = ThreadPoolExecutor(streams, initializer=prepare)
        list(self.pool.map(threading.Barrier(streams).wait, [None] * streams))  # starts them all before the clock

    def rewrite(self, texts):
        sources = [each.ids for each in self.tokenizer.encode_batch([self.job.get("prefix", "") + t for t in texts])]
        order = sorted(range(len(texts)), key=lambda at: -len(sources[at]))
        batches = [[sources[at] for at in order[i : i + self.batch]] for i in range(0, len(order), self.batch)]
        targets = [target for batch in self.pool.map(self._search, batches) for target in batch]
        return self.tokenizer.decode_batch([targets[at] for at in np.argsort(order)])

    def _search(self, sources):
        beams, lengths = self.job["num_beams"], np.array([len(each) for each in sources])
        mask = (np.arange(lengths.max()) < lengths[:, None]).astype(np.int64)
        ids = np.zeros_like(mask)
        ids[mask == 1] = np.concatenate(sources)
        states = self.own.encoder.infer({"input_ids": ids, "attention_mask": mask})[0]
        inputs = {"encoder_hidden_states": states.repeat(beams, 0), "encoder_attention_mask": mask.repeat(beams, 0)}
        self.own.decoder.reset_state()

        def step(tokens, parents):
            rows = {"input_ids": np.array(tokens)[:, None], "beam_idx": np.array(parents, np.int32)}
            return self.own.decoder.infer(inputs | rows, share_inputs=True, share_outputs=True)[0][:, 0]

        return (_greedy if beams == 1 else _beam_search)(step, len(sources), self.job)


def _greedy(step, count, job):
    steps, ended = [np.full(count, job["decoder_start_token_id"])], np.zeros(count, bool)
    while len(steps) < job["max_length"] and not ended.all():
        steps.append(np.where(ended, job["eos_token_id"], step(steps[-1], range(count)).argmax(-1)))
        ended = steps[-1] == job["eos_token_id"]
    return np.transpose(steps).tolist()


def _constrain(scores, tokens, job):
    if len(tokens) < job.get("min_length", 0):
        scores[job["eos_token_id"]] = -np.inf
    if size := job.get("no_repeat_ngram_size"):
        grams = (tokens[at : at + size] for at in range(len(tokens) - size + 1))
        scores[[gram[-1] for gram in grams if gram[:-1] == tokens[1 - size :]]] = -np.inf
    forced = {1: job.get("forced_bos_token_id"), job["max_length"] - 1: job.get("forced_eos_token_id")}.get(len(tokens))
    if forced is not None:
        scores[:] = -np.inf
        scores[forced] = 0


def _beam_search(step, count, job):
    """Stops early, as both checkpoints ask. The exported decoder cannot drop rows, so finished ones ride along."""
    beams, finished = job["num_beams"], [[] for _ in range(count)]
    rows, parents = [[job["decoder_start_token_id"]]] * (count * beams), list(range(count * beams))
    sums = np.tile(np.float32([0, *[-1e9] * (beams - 1)]), count)
    for length in range(1, job["max_length"]):
        if not (unfinished := [source for source in range(count) if len(finished[source]) < beams]):
            break
        logits, before = step([row[-1] for row in rows], parents), list(rows)
        for source in unfinished:
            own = slice(first := source * beams, first + beams)
            scores = logits[own] - logits[own].max(-1, keepdims=True)
            scores -= np.log(np.exp(scores).sum(-1, keepdims=True))
            for each, tokens in zip(scores, before[own], strict=True):
                _constrain(each, tokens, job)
            scores += sums[own, None]
            at = first
            for rank in range(2 * beams):  # a few argmaxes beat a partition
                beam, token = divmod(int(scores.argmax()), scores.shape[1])
                score, tokens, scores[beam, token] = scores[beam, token], [*before[first + beam], token], -np.inf
                if token != job["eos_token_id"] and length < job["max_length"] - 1:
                    rows[at], parents[at], sums[at] = tokens, first + beam, score
                    if (at := at + 1) == own.stop:
                        break
                elif rank < beams:
                    finished[source].append((score / length ** job.get("length_penalty", 1), tokens))
    return [max(each)[1] for each in finished]
