"""Turns pods' constraints into what the search works with: a reach, per-node rules and per-domain checks."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from headrace.core.api import labels as names
from headrace.core.api.pod import PodAffinityTerm, SpreadConstraint, Toleration
from headrace.core.model.pods import PodClass, PodRow
from headrace.core.model.selectors import HostPort
from headrace.core.placement.attempts import Attempt, NodeFilter
from headrace.core.placement.packing.problem import UNLIMITED, Floats, Mask, Rule
from headrace.core.placement.selections import Selection, Selections
from headrace.core.placement.sites import OUTSIDE, Domains, Reach, Sites
from headrace.core.placement.topology import Apart, Census, Check, HostCounter, Near, Spread, Tally
from headrace.core.placement.volumes import Mount

_ANY_ADDRESS = "0.0.0.0"
_EVERY_TAINT = (Toleration(operator="Exists"),)


@dataclass(eq=False, slots=True)
class Cohort:
    """The pods of one class, or of classes that nothing tells apart, in one call."""

    pod_class: PodClass
    rows: list[PodRow]
    demand: Floats
    attempts: list[Attempt]
    mounts: tuple[Mount, ...]
    waiting: int = 0
    # Since when the oldest has been pending. Set only for pods with volumes.
    since_ms: int = 0
    level: int = 0
    # What other pods' constraints mean for these, at any level.
    rules: tuple[Rule, ...] = ()
    feeds: tuple[Tally, ...] = ()
    checks: tuple[Check, ...] = ()
    wants: list["Want"] = field(default_factory=list)

    @property
    def want(self) -> "Want":
        return self.wants[self.level]


@dataclass(eq=False, slots=True)
class Want:
    """A cohort under one attempt."""

    cohort: Cohort
    attempt: Attempt
    reach: Reach
    rules: tuple[Rule, ...] = ()
    feeds: tuple[Tally, ...] = ()
    checks: tuple[Check, ...] = ()
    # Counters that must be above zero on the node, each with what `Near.founds` means.
    needs: tuple[tuple[HostCounter, tuple[Sequence[int], ...] | None], ...] = ()


class WantMaker:
    """Fills in `Cohort.wants`. Pods are counted from the start for every level, as relaxing may come at any time."""

    def __init__(self, sites: Sites, selections: Selections, census: Census, cohorts: Sequence[Cohort]) -> None:
        self._sites, self._selections, self._census = sites, selections, census
        self._cohorts = {cohort.pod_class.id: cohort for cohort in cohorts}
        self._enrolled: set[object] = set()
        self._preferences: set[int] = set()
        self._shunned = list(self._shunned_by_daemons())

    def make(self) -> None:
        self._heed_running_pods()
        for cohort in self._cohorts.values():
            for port in cohort.pod_class.host_ports:
                self._claim_port(cohort, port)
            cohort.wants = [self._want(cohort, attempt) for attempt in cohort.attempts]
        for cohort in self._cohorts.values():
            if cohort.rules or cohort.feeds or cohort.checks:
                self._add_others_constraints(cohort)

    def _add_others_constraints(self, cohort: Cohort) -> None:
        """A pod that gives up a preference leaves its counter. One that only others would rather avoid does so last."""
        own = {rule.counter for rule in cohort.wants[0].rules} & self._preferences
        for want in cohort.wants:
            given_up = own - {rule.counter for rule in want.rules}
            want.rules = _merged((*want.rules, *(rule for rule in cohort.rules if rule.counter not in given_up)))
            want.feeds = tuple(dict.fromkeys((*want.feeds, *cohort.feeds)))
            want.checks += cohort.checks
        last = cohort.wants[-1]
        if (required := tuple(rule for rule in last.rules if rule.counter not in self._preferences)) != last.rules:
            cohort.wants.append(replace(last, rules=required))

    def _want(self, cohort: Cohort, attempt: Attempt) -> Want:
        want = Want(cohort, attempt, self._sites.passing(attempt.nodes))
        for members, hosts, offers in self._shunned:
            if cohort.pod_class.id in members:
                want.reach = self._sites.narrowed(want.reach, ~hosts, ~offers)
        if self._sites.market.has_unannounced_spot:
            shunned = self._sites.needless_spot(cohort.attempts[-1], cohort.demand)
            want.reach = self._sites.narrowed(want.reach, want.reach.hosts, ~shunned)
        if self._sites.market.has_zoneless:
            shunned = self._sites.needless_zoneless(cohort.attempts[-1], cohort.demand)
            want.reach = self._sites.narrowed(want.reach, want.reach.hosts, ~shunned)
        if attempt.is_social:
            for term in attempt.apart:
                self._keep_apart(want, term, repels=True)
            for term in attempt.rather_apart:
                self._keep_apart(want, term, repels=False)
            for spread in attempt.spreads:
                self._spread(want, spread)
            for terms in (attempt.near, *((term,) for term in attempt.rather_near)):
                if terms:
                    self._keep_near(want, terms)
        return want

    def _shunned_by_daemons(self) -> Iterator[tuple[frozenset[str], Mask, Mask]]:
        """For each anti-affinity term of a daemon: the classes that it repels, and where the daemon runs."""
        for (daemon, hosts), (_, offers) in zip(self._sites.hosts.daemons, self._sites.market.daemons, strict=True):
            for term in daemon.pod_class.spec.affinity.pod_anti_affinity.required:
                yield self._selections.members(self._selections.of_term(term, daemon.pod_class)), hosts, offers

    def _pending(self, members: frozenset[str]) -> list[Cohort]:
        return [self._cohorts[class_id] for class_id in sorted(members) if class_id in self._cohorts]

    def _first_sight(self, thing: object) -> bool:
        fresh = thing not in self._enrolled
        self._enrolled.add(thing)
        return fresh

    def _counter(self, selection: Selection, kind: str, *, preferred: bool = False) -> HostCounter:
        members = self._selections.members(selection)
        counter = self._census.counter((selection, kind, preferred), members, terminating=kind == "anti-affinity")
        if preferred:
            self._preferences.add(counter.id)
        if self._first_sight(counter):
            for cohort in self._pending(members):
                cohort.rules += (Rule(counter.id, True, UNLIMITED),)
        return counter

    def _tally(self, selection: Selection, domains: Domains, *, terminating: bool) -> Tally:
        members = self._selections.members(selection)
        tally = self._census.tally(selection, members, domains, terminating=terminating)
        if self._first_sight(tally):
            for cohort in self._pending(members):
                cohort.feeds += (tally,)
        return tally

    def _all_domains(self, key: str) -> Domains:
        return self._sites.domains(self._sites.hosts.nodes.spelling.key(key), self._sites.everywhere)

    def _repellers(self, selection: Selection, key: str) -> Tally:
        """The pods that carry a required anti-affinity term, which its members must keep away from."""
        carriers = self._selections.repellers.get((selection, key), [])
        tally = self._census.tally(("repel", selection), set(carriers), self._all_domains(key), terminating=True)
        if self._first_sight(tally):
            for cohort in self._pending(self._selections.members(selection)):
                cohort.checks += (Apart(tally),)
        return tally

    def _heed_running_pods(self) -> None:
        for (selection, key), carriers in self._selections.repellers.items():
            if self._cohorts.keys().isdisjoint(self._selections.members(selection)):
                continue
            if key == names.HOSTNAME:
                occupied = self._census.pods_of(set(carriers), terminating=True) > 0
                self._counter(selection, "anti-affinity").limits[occupied] = 0
            else:
                self._repellers(selection, key)

    def _claim_port(self, cohort: Cohort, port: HostPort) -> None:
        """Each way of binding a port has a counter of the pods that clash with it."""
        port = port._replace(address=_ANY_ADDRESS) if port.clashes(port._replace(address="other")) else port
        users = frozenset(each.id for each in self._selections.port_users if any(map(port.clashes, each.host_ports)))
        counter = self._census.counter(port, users, terminating=True)
        if self._first_sight(counter):
            for user in self._pending(users):
                user.rules += (Rule(counter.id, True, UNLIMITED),)
        cohort.rules += (Rule(counter.id, True, 1),)

    def _with_daemons(self, selection: Selection) -> Reach | None:
        """The nodes that run a selected daemon, if any daemon is selected."""
        members, sites = self._selections.members(selection), self._sites
        hosts, offers = (
            [runs for daemon, runs in daemons if daemon.pod_class.id in members]
            for daemons in (sites.hosts.daemons, sites.market.daemons)
        )
        return sites.reach(np.logical_or.reduce(hosts), np.logical_or.reduce(offers)) if offers else None

    def _keep_apart(self, want: Want, term: PodAffinityTerm, *, repels: bool) -> None:
        pod_class, sites = want.cohort.pod_class, self._sites
        selection = self._selections.of_term(term, pod_class)
        if taken := self._with_daemons(selection):
            want.reach = sites.narrowed(want.reach, ~taken.hosts, ~sites.market.areas[taken.area])
        if term.topology_key == names.HOSTNAME:
            itself = pod_class.id in self._selections.members(selection)
            want.rules += (
                Rule(self._counter(selection, "anti-affinity", preferred=not repels).id, itself, int(itself)),
            )
            return
        want.checks += (Apart(self._tally(selection, self._all_domains(term.topology_key), terminating=True)),)
        if repels:
            want.feeds += (self._repellers(selection, term.topology_key),)

    def _keep_near(self, want: Want, terms: tuple[PodAffinityTerm, ...]) -> None:
        """kube-scheduler counts only pods that match all of the required terms at once."""
        pod_class, sites = want.cohort.pod_class, self._sites
        selection = tuple(clause for term in terms for clause in self._selections.of_term(term, pod_class))
        keys = list(dict.fromkeys(term.topology_key for term in terms))
        if running := self._with_daemons(selection):
            offers = sites.market.areas[running.area]
            for domains in (self._all_domains(key) for key in keys if key != names.HOSTNAME):
                want.reach = sites.narrowed(want.reach, domains.of_host != OUTSIDE, domains.of_offer != OUTSIDE)
            want.reach = sites.narrowed(want.reach, running.hosts, offers)
            return
        tallies = [
            self._tally(selection, self._all_domains(key), terminating=True) for key in keys if key != names.HOSTNAME
        ]
        counters = [self._counter(selection, "affinity") for key in keys if key == names.HOSTNAME]
        founds = None
        if pod_class.id in self._selections.members(selection):
            founds = (*(tally.counts for tally in tallies), *(counter.total for counter in counters))
        want.checks += tuple(Near(tally, founds) for tally in tallies)
        want.needs += tuple((counter, founds) for counter in counters)
        if want.attempt is want.cohort.attempts[0] or terms is want.attempt.near:
            for tally in tallies:
                reachable = frozenset(cell.domains[0] for cell in sites.cells(want.reach, [tally.domains]))
                tally.followable = reachable & (tally.followable or reachable) or tally.followable

    def _spread(self, want: Want, spread: SpreadConstraint) -> None:
        pod_class = want.cohort.pod_class
        selection = self._selections.of_spread(spread, pod_class)
        if spread.topology_key == names.HOSTNAME:
            itself = pod_class.id in self._selections.members(selection)
            counter = self._counter(selection, "spread", preferred=spread.when_unsatisfiable != "DoNotSchedule")
            want.rules += (Rule(counter.id, itself, spread.max_skew),)
            return
        sites = self._sites
        domains = sites.domains(sites.hosts.nodes.spelling.key(spread.topology_key), self._counted(want, spread))
        tally = self._tally(selection, domains, terminating=False)
        want.checks += (Spread(tally, spread.max_skew, spread.min_domains or 0, domains.with_hosts | domains.offered),)

    def _counted(self, want: Want, spread: SpreadConstraint) -> Reach:
        """The nodes whose pods a spread counts: those that its policies admit, and that have every spread's key."""
        required, sites = want.cohort.attempts[-1].nodes, self._sites
        honours = spread.node_affinity_policy != "Ignore"
        tolerations = required.tolerations if spread.node_taints_policy == "Honor" else _EVERY_TAINT
        reach = sites.passing(
            NodeFilter(required.selector if honours else (), tolerations, required.terms if honours else ())
        )
        for other in want.attempt.spreads:
            is_hard = other.when_unsatisfiable == "DoNotSchedule"
            if is_hard and other.topology_key not in (spread.topology_key, names.HOSTNAME):
                domains = self._all_domains(other.topology_key)
                reach = sites.narrowed(reach, domains.of_host != OUTSIDE, domains.of_offer != OUTSIDE)
        return reach


def _merged(rules: Iterable[Rule]) -> tuple[Rule, ...]:
    """One rule per counter."""
    merged: dict[int, Rule] = {}
    for rule in rules:
        old = merged.get(rule.counter, rule)
        merged[rule.counter] = Rule(rule.counter, old.counts or rule.counts, min(old.limit, rule.limit))
    return tuple(sorted(merged.values()))
