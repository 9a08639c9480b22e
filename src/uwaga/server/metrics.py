"""What /metrics tells Prometheus. The engines' own figures are read only when it asks."""

from collections.abc import Callable, Iterator

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from uwaga.engine import Engine
from uwaga.engine.scheduler import Scheduler
from uwaga.server.catalogue import Catalogue

GAUGES: dict[str, tuple[str, Callable[[Scheduler], int]]] = {
    "sequences_waiting": ("Texts that wait for room in a step or in the cache.", lambda each: len(each.waiting)),
    "sequences_running": ("Texts that are being computed.", lambda each: len(each.running)),
    "pages_in_use": ("Pages of keys and values that texts hold.", lambda each: each.pool.in_use),
    "pages": ("Pages in the cache.", lambda each: each.pool.size),
    "states_in_use": ("Recurrent states that texts hold.", lambda each: each.slots.pool.in_use if each.slots else 0),
}
COUNTERS: dict[str, tuple[str, Callable[[Scheduler], int]]] = {
    "prefix_hit_tokens": ("Tokens found in the prefix cache.", lambda each: each.counters.reused_tokens),
    "computed_tokens": ("Tokens that the decoder has computed.", lambda each: each.counters.computed_tokens),
    "generated_tokens": ("New tokens, of every beam.", lambda each: each.counters.generated_tokens),
    "preemptions": ("Times that a text gave its pages back to start again.", lambda each: each.counters.preemptions),
}
SECONDS = [0.005 * 2**power for power in range(15)]
RATES = [2.0**power for power in range(14)]


class Metrics(Collector):
    def __init__(self, catalogue: Catalogue) -> None:
        self._bases, self.registry = catalogue.bases, CollectorRegistry()
        self.registry.register(self)
        ProcessCollector(registry=self.registry)
        self._replies = Counter("uwaga_replies", "Replies, by HTTP status.", ["status"], registry=self.registry)
        self.first_token, self.speed = (
            Histogram(f"uwaga_{name}", meaning, ["model"], buckets=buckets, registry=self.registry)
            for name, meaning, buckets in (
                ("time_to_first_token_seconds", "From a request to its first new token.", SECONDS),
                ("tokens_per_second", "Each finished request's new tokens, over its whole time.", RATES),
            )
        )

    def count(self, status: int) -> None:
        self._replies.labels(status).inc()

    def collect(self) -> Iterator[Metric]:
        queues = GaugeMetricFamily("uwaga_queue_requests", "Requests under way, running or waiting.", labels=["model"])
        for base in self._bases:
            queues.add_metric([base.name], len(base.queue))
        yield queues
        for kind, table in ((GaugeMetricFamily, GAUGES), (CounterMetricFamily, COUNTERS)):
            for name, (meaning, read) in table.items():
                family = kind(f"uwaga_{name}", meaning, labels=["model"])
                for base in self._bases:
                    if isinstance(engine := base.model.engine, Engine):
                        family.add_metric([base.name], read(engine.scheduler))
                yield family
