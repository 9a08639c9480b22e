"""One step of training on random ids, in uwaga and in transformers: forward, backward and a fused AdamW."""

import torch

MASKED = 7  # an encoder predicts one token in this many


class Trainer:
    def __init__(self, network, dtype):
        """The rate is low, so that random ids leave the routing of experts as it is."""
        self.network, self.dtype = network.train(), dtype
        self.optimizer = torch.optim.AdamW(network.parameters(), lr=1e-5, fused=True)
        self.generator = torch.Generator().manual_seed(0)

    def train(self, batch, length):
        ids = torch.randint(3, self.vocabulary, (batch, length), generator=self.generator)
        with torch.autocast("cpu", torch.bfloat16, enabled=self.dtype == "bfloat16"):
            loss = self.loss(ids)
        loss.backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        if not loss.isfinite():
            raise RuntimeError(f"the loss is {loss.item()}")
        return loss.item()


class Uwaga(Trainer):
    """On the kernels of `uwaga train`."""

    def __init__(self, path, threads, dtype):
        import uwaga
        from uwaga.ops.cpu.training import tuned

        super().__init__(uwaga.load(path, threads=threads).network, dtype)
        self.vocabulary, self._tuned = self.network.config.vocabulary, tuned(threads)
        self._tuned.__enter__()

    def loss(self, ids):
        from uwaga.ops.passages import Passage, laid_out

        config = self.network.config
        if config.generates:
            return self.network.loss(*ids.chunk(2, 1) if config.encoder else [ids])
        passages = [Passage(each, rows=range(0, len(each), MASKED)) for each in ids.tolist()]
        targets = ids[:, ::MASKED].flatten()
        batch = laid_out(passages, config, "head").batch(config, ids.device, None)
        return self.network.cross_entropy(batch, targets) / len(targets)


class Transformers(Trainer):
    def __init__(self, path, threads, dtype, compiled):
        import transformers

        torch.set_num_threads(threads)
        self.config = transformers.AutoConfig.from_pretrained(path, use_cache=False)
        kind = getattr(transformers, self.config.architectures[0])
        super().__init__(kind.from_pretrained(path, config=self.config), dtype)
        self.vocabulary, self.forward = self.config.vocab_size, torch.compile(self.network, disable=not compiled)

    def loss(self, ids):
        if self.config.is_encoder_decoder:
            source, target = ids.chunk(2, 1)
            given, labels = target[:, :-1].contiguous(), target[:, 1:].contiguous()
            return self.forward(source.contiguous(), decoder_input_ids=given, labels=labels).loss
        hidden = torch.arange(ids.shape[1]) % MASKED > 0
        return self.forward(ids, labels=ids.masked_fill(hidden, -100) if self.config.model_type == "bert" else ids).loss
