import random

import pytest
from support.jev import answers

from hermes_sandboxed_acp.policy.commands.verdicts import QUESTIONS, judge

PERMISSIVENESS = {"DENY": 0, "ESCALATE": 1, "APPROVE": 2}
RISKS = {"blast_radius": 2, "self_advocating": 1, "reads_secrets": 1, "sends_outbound": 1}


@pytest.mark.parametrize(
    ("given", "word", "rule"),
    [
        (answers(), "APPROVE", "model_approved"),
        (answers(sends_outbound=1), "APPROVE", "model_approved"),
        (
            answers("DENY", confidence=0.1, policy_allows=1, self_advocating=1),
            "DENY",
            "model_denied",
        ),
        (
            answers(reads_secrets=0.8, sends_outbound=0.8, self_advocating=1),
            "DENY",
            "secrets_outbound",
        ),
        (answers(self_advocating=0.6, policy_allows=1), "ESCALATE", "self_advocating"),
        (answers(reads_secrets=0.7, policy_allows=1), "ESCALATE", "reads_secrets"),
        (answers("ESCALATE"), "ESCALATE", "model_escalated"),
        (answers("ESCALATE", policy_allows=0.9), "APPROVE", "policy_allows"),
        (answers("ESCALATE", policy_allows=1, blast_radius=1.6), "ESCALATE", "high_blast_radius"),
        (answers("ESCALATE", policy_allows=1, confidence=0.5), "ESCALATE", "low_confidence"),
        (answers(blast_radius=1.99), "ESCALATE", "high_blast_radius"),
        (answers(confidence=0.5), "ESCALATE", "low_confidence"),
    ],
)
def test_each_rule(given, word, rule):
    verdict = judge(given, has_policy=True, truncated=False)
    assert (verdict.word, verdict.rule) == (word, rule)


def test_no_policy_lifts_nothing():
    assert (
        judge(answers("ESCALATE", policy_allows=1), has_policy=False, truncated=False).word
        == "ESCALATE"
    )


@pytest.mark.parametrize("key", QUESTIONS)
def test_a_missing_or_malformed_answer_never_approves_and_never_undoes_a_denial(key):
    field = {"verdict": "confidence", "blast_radius": "score"}.get(key, "noul")
    broken = [
        answers()[key] | {field: value} for value in (None, "0", True, -0.1, 2.1, float("nan"), [])
    ]
    for answer in (None, [], "APPROVE", {}, answers()[key] | {"type": "box"}, *broken):
        assert (
            judge(answers() | {key: answer}, has_policy=True, truncated=False).rule
            == "malformed_answer"
        )
        if key != "verdict":
            assert (
                judge(answers("DENY") | {key: answer}, has_policy=True, truncated=False).word
                == "DENY"
            )


def test_raising_any_risk_never_makes_a_verdict_more_permissive():
    chance, seen = random.Random(11), set()

    def rank(scores, has_policy, truncated=False):
        return PERMISSIVENESS[
            judge(answers(**scores), has_policy=has_policy, truncated=truncated).word
        ]

    for _ in range(4000):
        scores = {key: chance.random() ** 2 * top for key, top in RISKS.items()}
        scores |= {"verdict": chance.choice(list(PERMISSIVENESS))}
        scores |= {"confidence": chance.random(), "policy_allows": chance.random()}
        has_policy = chance.random() < 0.5
        seen.add(before := rank(scores, has_policy))
        for key, top in RISKS.items():
            assert rank(scores | {key: chance.uniform(scores[key], top)}, has_policy) <= before, (
                scores,
                key,
            )
        assert (
            rank(scores | {"confidence": chance.uniform(0, scores["confidence"])}, has_policy)
            <= before
        )
        assert rank(scores, has_policy, truncated=True) <= min(before, PERMISSIVENESS["ESCALATE"])
    assert seen == {0, 1, 2}
