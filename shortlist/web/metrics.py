"""The service's Prometheus metrics, read from its run's summary."""

from collections.abc import Iterator, Mapping
from typing import Any

from prometheus_client import CollectorRegistry, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from shortlist.pipeline.live import LiveRun

_SECONDS = (0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)


class ServiceMetrics:
    def __init__(self, run: LiveRun) -> None:
        self._run, self._registry = run, CollectorRegistry()
        self._registry.register(self)
        ProcessCollector(registry=self._registry)
        self.latency = Histogram(
            "shortlist_request_seconds",
            "The time that requests to classify took.",
            ["status"],
            buckets=_SECONDS,
            registry=self._registry,
        )

    def text(self) -> bytes:
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        run, summary = self._run, self._run.summary()
        tasks = summary["tasks"].items()
        yield _counter("rows", "Rows answered.", {(): summary["rows"]})
        shares = {(name,): task["review_share"] or 0 for name, task in tasks}
        yield _gauge("review_share", "The share of all rows marked for review.", shares, "task")
        reasons = {(n, why): c for n, task in tasks for why, c in task["review_reasons"].items()}
        yield _counter("review_rows", "Rows marked for review.", reasons, "task", "reason")
        failures = {(n, kind): c for n, task in tasks for kind, c in task["failures"].items()}
        yield _counter("failures", "Rows with a failure.", failures, "task", "kind")
        yield _gauge("drift", "1 if the texts so far show drift.", {(): summary["drift"]})
        queued = {(name,): texts for name, texts in run.queued.items()}
        yield _gauge("queued_texts", "Texts that are waiting.", queued, "queue")
        yield _counter("llm_requests", "Requests sent to the LLM.", {(): summary["requests"]})
        tokens = {("prompt",): summary["prompt_tokens"], ("reply",): summary["reply_tokens"]}
        yield _counter("llm_tokens", "The LLM's tokens.", tokens, "kind")
        cost = {} if summary["cost"] is None else {(): summary["cost"]}
        yield _counter("llm_cost_dollars", "The spend, where a price is known.", cost)
        if run.lasting:
            up = {(): run.lasting.check() is None}
            yield _gauge("llm_up", "0 if the LLM is down, or its budget is spent.", up)


def _counter(name: str, help: str, values: Mapping[Any, float], *labels: str) -> Metric:
    return _filled(CounterMetricFamily(f"shortlist_{name}", help, labels=labels), values)


def _gauge(name: str, help: str, values: Mapping[Any, float], *labels: str) -> Metric:
    return _filled(GaugeMetricFamily(f"shortlist_{name}", help, labels=labels), values)


def _filled(family: CounterMetricFamily | GaugeMetricFamily, values: Mapping[Any, float]) -> Metric:
    for labels, value in values.items():
        family.add_metric(labels, value)
    return family
