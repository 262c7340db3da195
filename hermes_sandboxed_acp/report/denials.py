"""Keeps a turn's denials in bounded memory, with their true count.

The agent can provoke denials at will. It could make thousands of harmless ones first, so that the
one that matters falls off the end of a list. Hence every limit here is by kind and by rule: a
denial under a new rule is kept, and shown early, however many came before it.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeVar

from ..records import Denial

T = TypeVar("T")

MAX_DENIALS_OF_A_KIND = 5000
# Once a kind's list is full, each rule may still add this many.
RESERVE_OF_A_RULE = 10
MAX_FAMILIES = 64
MAX_RULES_OF_A_FAMILY = 16
# This many denials are told apart in a turn. After that, a repeat of a later one counts again.
MAX_DISTINCT = 200_000
_MAX_RULE = 200


def rule_family(rule: str) -> str:
    """The fixed beginning of a rule's text, without the part that the agent can vary.

    "it resolves to 10.0.0.7, a private address" and "it resolves to 10.0.0.8, a private address"
    are both of the family "it resolves to".
    """
    words = re.findall(r"[^\s\d]+", re.split("[,:]", rule[:_MAX_RULE])[0])
    return " ".join(words[:3])


class RuleReserves:
    """Room that is set aside for each rule, to be used when the common room is full.

    A rule's text can hold a name that the agent chose, so the agent can make up any number of
    rules. Those all fall in one family, and a family has only so many reserves.
    """

    def __init__(self, size: int) -> None:
        self._size = size
        self._used: dict[str, Counter[str]] = {}  # The keys are the family, and then the rule.

    def has_room(self, rule: str) -> bool:
        rules = self._used.get(rule_family(rule))
        if rules is None:
            return len(self._used) < MAX_FAMILIES
        if rule[:_MAX_RULE] in rules:
            return rules[rule[:_MAX_RULE]] < self._size
        return len(rules) < MAX_RULES_OF_A_FAMILY

    def use(self, rule: str, amount: int) -> None:
        self._used.setdefault(rule_family(rule), Counter())[rule[:_MAX_RULE]] += amount


class Denials(list[Denial]):
    """The denials that were kept. `omitted` says, by kind, how many more there were."""

    def __init__(self, kept: Iterable[Denial] = (), omitted: Mapping[str, int] | None = None):
        super().__init__(kept)
        self.omitted = dict(omitted or {})


def omitted_by_kind(denials: Sequence[Denial]) -> Mapping[str, int]:
    """How many denials of each kind happened beyond those in the list."""
    return denials.omitted if isinstance(denials, Denials) else {}


class DenialCollector:
    """Collects the distinct denials of one turn. `clean` makes a text fit to be kept and shown."""

    def __init__(self, clean: Callable[[str], str]) -> None:
        self._clean = clean
        # Only hashes are kept here, because a target can be long.
        self._seen: set[int] = set()
        self._kept: dict[str, list[Denial]] = {}
        self._reserves: dict[str, RuleReserves] = {}
        self._omitted: Counter[str] = Counter()

    def add(self, denial: Denial) -> None:
        if hash(denial) in self._seen:
            return
        if len(self._seen) < MAX_DISTINCT:
            self._seen.add(hash(denial))

        kept = self._kept.setdefault(denial.kind, [])
        if len(kept) >= MAX_DENIALS_OF_A_KIND:
            reserves = self._reserves.setdefault(denial.kind, RuleReserves(RESERVE_OF_A_RULE))
            if not reserves.has_room(denial.rule):
                self._omitted[denial.kind] += 1
                return
            reserves.use(denial.rule, 1)
        target, rule, remedy = map(self._clean, (denial.target, denial.rule, denial.remedy))
        kept.append(Denial(denial.kind, target, rule, remedy))

    def result(self) -> Denials:
        """The denials grouped by kind, and within a kind in the order in which they came."""
        kept = [denial for of_a_kind in self._kept.values() for denial in of_a_kind]
        return Denials(kept, self._omitted)


def each_rule_first(items: Sequence[T], rule_of: Callable[[T], str]) -> list[T]:
    """Reorder items so that the first few cover as many different rules as they can.

    With the rules a, a, a, b, a, c the order becomes a, b, c, a, a, a. Whoever shows only the
    start of a list calls this first.
    """
    items_of_rule: Counter[str] = Counter()
    items_of_family: Counter[tuple[str, int]] = Counter()
    ranks = []
    for item in items:
        rule = rule_of(item)
        repeat = items_of_rule[rule]
        items_of_rule[rule] += 1
        # Among the first items of their rules, the first of each family goes in front.
        family = (rule_family(rule), repeat)
        ranks.append((repeat, items_of_family[family]))
        items_of_family[family] += 1
    order = sorted(range(len(items)), key=ranks.__getitem__)
    return [items[position] for position in order]
