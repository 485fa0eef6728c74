"""Prometheus metrics. Labels come from the declared routes, never from a request."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import accumulate
from typing import get_args

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector
from starlette.responses import Response

from interlock.fleet import roster
from interlock.gate import actions
from interlock.gate.identity import agents
from interlock.gate.reading import listing
from interlock.model.decision import Verdict
from interlock.server.call import Call, Gateway
from interlock.server.journal import BUCKETS_MS, Journal
from interlock.server.route import OVERSEERS, Routes

routes = Routes()


@routes("GET", "/metrics", OVERSEERS, media="text/plain")
def metrics(call: Call) -> Response:
    """Metrics in Prometheus's text format."""
    registry = CollectorRegistry()
    registry.register(_Collector(call.gateway))
    ProcessCollector(registry=registry)
    return Response(generate_latest(registry), media_type="text/plain; version=0.0.4")


class _Collector(Collector):
    """Works everything out when it is asked, since the library's own counters take a lock each time."""

    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway

    def collect(self) -> Iterator[Metric]:
        home = self._gateway.home
        quarantined = sum(agent.state == "quarantined" for agent in agents.registered(home))
        for name, meaning, value in (
            ("halted", "1 while the stop switch denies every action.", actions.is_halted(home.store)),
            ("pending_actions", "Actions that await a person.", listing.count_pending(home)),
            ("quarantined_agents", "Agents in quarantine.", quarantined),
            ("ledger_records", "Records in the ledger.", listing.ledger_size(home)),
        ):
            yield GaugeMetricFamily(f"interlock_{name}", meaning, value)
        yield from _requests(self._gateway.journal)
        yield from _fleet(self._gateway)


def _fleet(gateway: Gateway) -> Iterator[Metric]:
    hub, states = gateway.hub, Counter(node.state for node in roster.listing(gateway.home))
    if hub or states:
        nodes = GaugeMetricFamily("interlock_nodes", "Nodes on the roster.", labels=["state"])
        for state in get_args(roster.State):
            nodes.add_metric([state], states[state])
        yield nodes
    if hub:
        yield GaugeMetricFamily("interlock_node_links", "Links that this gateway holds.", len(hub.links))
        yield GaugeMetricFamily("interlock_node_strangers", "Peers not yet admitted.", len(hub.strangers))
        results = CounterMetricFamily("interlock_node_connections", "Connections taken.", labels=["result"])
        for result, count in hub.counts.items():
            results.add_metric([result], count)
        yield results


def _requests(journal: Journal) -> Iterator[Metric]:
    by_status: Counter[tuple[str, ...]] = Counter()
    by_verdict: Counter[tuple[str, ...]] = Counter({(verdict,): 0 for verdict in get_args(Verdict)})
    by_bucket: defaultdict[str, Counter[int]] = defaultdict(Counter)
    for (route, status, verdict, bucket), count in journal.counts.copy().items():
        by_status[route, str(status)] += count
        by_bucket[route][bucket] += count
        if verdict is not None:
            by_verdict[verdict,] += count
    for name, meaning, labels, counts in (
        ("http_requests", "Requests answered.", ("route", "status"), by_status),
        ("decisions", "Proposals answered.", ("verdict",), by_verdict),
        ("log_lines_dropped", "Lines lost because the log was not being read.", (), {(): journal.dropped}),
    ):
        family = CounterMetricFamily(f"interlock_{name}", meaning, labels=labels)
        for values, count in counts.items():
            family.add_metric(values, count)
        yield family
    times = HistogramMetricFamily("interlock_http_request_seconds", "Time to answer.", labels=["route"])
    bounds = [*(str(bound / 1000) for bound in BUCKETS_MS), "+Inf"]
    for route, buckets in by_bucket.items():
        totals = accumulate(buckets[number] for number in range(len(bounds)))
        seconds = journal.milliseconds.get(route, 0) / 1000
        times.add_metric([route], list(zip(bounds, totals, strict=True)), seconds)
    yield times
