"""The real proxy and approver, with a scripted person. Only the container is left out."""

import asyncio
import contextlib
import queue
from dataclasses import replace

import pytest
from support import gateway as support
from support.gateway import PATIENCE, reply_on
from support.rig import eventually
from support.tls import Server

from hermes_sandboxed_acp.approvals.host_question import host_question
from hermes_sandboxed_acp.approvals.hosts import MAX_NAMES, MAX_QUESTIONS, HostApprover
from hermes_sandboxed_acp.approvals.person import Person
from hermes_sandboxed_acp.config import remembered
from hermes_sandboxed_acp.network.dialler import Dialler
from hermes_sandboxed_acp.network.gateway import Gateway
from hermes_sandboxed_acp.policy.network.decision import Attempt, EgressPolicy
from hermes_sandboxed_acp.policy.network.hosts import Endpoint, allow_remedy, parse_endpoint
from hermes_sandboxed_acp.policy.network.unlisted import ASKED_PORTS, Ask
from hermes_sandboxed_acp.records import Denial


class Asking:
    """A gateway in a turn. Every name resolves to the test's server, and lookups are recorded."""

    def __init__(self, rig, monkeypatch, server, timeout=PATIENCE, environ=None, **network):
        self.server, self.lookups, self.open = server, [], queue.Queue()
        self.questions, self.reply = [], "wait"
        self.person = Person(timeout)
        self.person.ask = self._ask

        def with_approver(network, credentials, environ, reporter):
            network = replace(network, remembered_for=(rig.workspace,))
            self.hosts = HostApprover(network, self.person, reporter)
            return Gateway(network, credentials, environ, reporter, self.hosts)

        async def look_up(_, name):
            self.lookups.append(name)
            return [server.address]

        monkeypatch.setattr(support, "Gateway", with_approver)
        monkeypatch.setattr(Dialler, "_look_up", look_up)
        network = {"unlisted": "ask", "allow": [f"{server.address}:{server.port}"], **network}
        self.running = support.RunningGateway(rig, environ, **network)
        self.hosts.begin_turn()

    async def _ask(self, question):
        self.questions.append(question)
        if self.reply != "wait":
            return self.reply
        self.open.put(answer := asyncio.get_running_loop().create_future())
        return await answer

    def answer(self, reply):
        future = self.open.get(timeout=PATIENCE)
        future.get_loop().call_soon_threadsafe(future.set_result, reply)

    def begin(self, name, port=None):
        client, authority = self.running.socket(), f"{name}:{port or self.server.port}"
        client.sendall(f"GET http://{authority}/ HTTP/1.1\r\nHost: {authority}\r\n\r\n".encode())
        return client

    def get(self, name, port=None):
        return finish(self.begin(name, port))

    def end_turn(self):
        self.running._await(self.hosts.end_turn())
        return [denial.rule for denial in self.running.denials()]

    def close(self):
        self.end_turn()
        self.running.close()


def finish(client):
    with client:
        return reply_on(client)[0]


@pytest.fixture
def asking(rig, monkeypatch):
    with Server() as server, contextlib.ExitStack() as stack:
        yield lambda **keys: stack.enter_context(
            contextlib.closing(Asking(rig, monkeypatch, server, **keys))
        )


def test_many_connections_share_one_question_and_nothing_is_looked_up_before_the_answer(asking):
    desk = asking()
    clients = [desk.begin("new.test") for _ in range(20)]
    eventually(lambda: len(desk.running.gateway._serving) == 20 and desk.questions)
    assert desk.lookups == [] and desk.server.connections == 0
    desk.answer("run")
    assert [finish(client) for client in clients] == [200] * 20
    assert len(desk.questions) == 1 and set(desk.lookups) == {"new.test"}
    target, rule = f"new.test:{desk.server.port}", "ask: approved for this run"
    assert [event["target"] for event in desk.running.events("question")] == [target]
    assert [(e["target"], e["rule"]) for e in desk.running.events("answer")] == [(target, rule)]
    assert eventually(lambda: desk.running.events("connection"))[0]["rule"] == rule


@pytest.mark.parametrize(
    ("reply", "status", "questions", "is_stored"),
    [
        (True, 200, 2, False),
        ("run", 200, 1, False),
        ("always", 200, 1, True),
        (False, 403, 1, False),
    ],
)
def test_each_answer_lasts_as_long_as_it_says(asking, rig, reply, status, questions, is_stored):
    desk = asking()
    desk.reply = reply
    for _turn in range(2):
        desk.hosts.begin_turn()
        assert [desk.get("new.test"), desk.get("NEW.test.")] == [status] * 2
        desk.end_turn()
    assert len(desk.questions) == questions
    assert remembered.read(rig.workspace) == is_stored * (f"new.test:{desk.server.port}",)


def test_a_yes_is_for_one_port_and_a_no_for_all(asking):
    desk = asking()
    desk.reply = "run"
    assert desk.get("new.test") == 200
    desk.reply = False
    statuses = [desk.get("new.test", 81), desk.get("new.test", 82), desk.get("new.test")]
    assert statuses == [403, 403, 200] and len(desk.questions) == 2


def test_a_yes_does_not_open_a_private_address_behind_the_name(asking):
    desk = asking(allow=[])
    desk.reply = "run"
    assert desk.get("new.test") == 403 and desk.server.connections == 0
    assert desk.end_turn() == ["it resolves to 127.0.0.1, a private or special address"]


def test_a_turn_has_only_so_many_questions(asking):
    desk = asking()
    desk.reply = "run"
    statuses = [desk.get(f"h{number}.test") for number in range(MAX_QUESTIONS + 2)]
    assert statuses == [200] * MAX_QUESTIONS + [403] * 2
    assert set(desk.end_turn()) == {f"ask: {MAX_QUESTIONS} questions have been put in this turn"}
    desk.hosts.begin_turn()
    assert desk.get("later.test") == 200


@pytest.mark.parametrize(
    ("reply", "rule"),
    [("wait", "ask: no answer in 0.05 s"), (None, "ask: nobody is there to answer")],
)
def test_one_unanswered_question_ends_the_asking_for_the_turn(asking, reply, rule):
    desk = asking(timeout=0.05)
    desk.reply = reply
    clients = [desk.begin(f"h{number}.test") for number in range(3)]
    assert [*map(finish, clients), desk.get("last.test")] == [403] * 4
    assert len(desk.running.events("question")) == 1 and desk.end_turn() == [rule] * 4
    desk.hosts.begin_turn()
    desk.reply, desk.person._timeout = "run", PATIENCE
    assert desk.get("h0.test") == 200


def test_a_question_ends_with_its_turn_and_none_is_put_between_turns(asking):
    desk = asking()
    client = desk.begin("new.test")
    question = desk.open.get(timeout=PATIENCE)
    assert desk.end_turn() == ["ask: the turn ended before the answer"]
    assert finish(client) == 403 and question.cancelled()
    assert desk.get("other.test") == 403 and len(desk.questions) == 1
    assert desk.end_turn() == ["ask: questions are put only during a turn"]


def test_a_name_that_holds_a_secret_is_refused_unasked(asking):
    desk = asking()
    desk.reply = "run"
    desk.running.reporter.redactor.add("Hunter2-Hunter2-Hunter2")
    assert desk.get("Hunter2-Hunter2-Hunter2.evil.test") == 403 and not desk.questions


def test_allow_and_forget_count_from_the_next_connection(asking, rig):
    desk = asking(unlisted="deny")
    entry = f"*.new.test:{desk.server.port}"
    assert desk.get("a.new.test") == 403
    assert desk.running.gateway.note_lookup("a.new.test") == ([], [])
    remembered.remember(rig.workspace, [entry])
    assert desk.get("a.new.test") == 200
    assert desk.running.gateway.note_lookup("a.new.test") == ([desk.server.port], [])
    remembered.forget(rig.workspace, [entry])
    assert desk.get("a.new.test") == 403 and not desk.questions


def test_a_host_that_is_allowed_later_still_goes_through_the_companys_proxy(asking, rig):
    with Server(lambda exchange: exchange.reply(status=418)) as proxy:
        environ = {"HTTP_PROXY": f"http://127.0.0.1:{proxy.port}"}
        desk = asking(unlisted="deny", allow=[], environ=environ)
        port = desk.server.port
        remembered.remember(rig.workspace, [f"new.test:{port}", f"127.0.0.1:{port}"])
        assert desk.get("new.test") == 418 and desk.server.connections == 0


def test_lookups_are_bounded_and_one_that_leads_to_no_question_is_reported(asking):
    desk = asking()
    desk.reply, look_up = "run", desk.running.gateway.note_lookup
    answers = [look_up(f"h{number}.test") for number in range(MAX_NAMES + 1)]
    assert answers == [([], list(ASKED_PORTS))] * MAX_NAMES + [([], [])]
    assert not desk.questions and desk.get("h0.test") == 200
    rules = desk.end_turn()
    assert rules[0] == f"ask: {MAX_NAMES} names were looked up in this turn"
    assert len(rules) == MAX_NAMES and "not dialled" in rules[1]


@pytest.mark.parametrize(
    ("authority", "is_asked"),
    [
        *[(name, True) for name in ("new.test", "8.8.8.8", "pinned.internal")],
        *[(name, False) for name in ("denied.test", "a.denied.test", "to-denied.test", "9.9.9.9")],
        *[(name, False) for name in ("localhost", "a.localhost", "db", "a.local", "a.b.internal")],
        *[(name, False) for name in ("127.0.0.1", "10.0.0.1", "169.254.169.254", "0x7f.1")],
        *[(name, False) for name in ("[::1]", "[::ffff:10.0.0.1]", "[fd00::1]", "a b.test")],
    ],
)
def test_nobody_is_asked_about_a_denied_host_or_a_special_address(authority, is_asked):
    deny = ["denied.test", "*.denied.test", "9.9.9.9"]
    pins = {"pinned.internal": "10.0.0.7", "to-denied.test": "9.9.9.9"}
    attempt = Attempt(authority, 443)
    decision = EgressPolicy([], deny, pins, unlisted="ask").decide(attempt)
    assert isinstance(decision, Ask if is_asked else Denial)
    assert isinstance(EgressPolicy([], deny, pins).decide(attempt), Denial)


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        ("g\u0456thub.example", "xn--gthub-n2e.example:443\nBeware: xn--"),
        ("rnaven.example", "In capitals: RNAVEN.EXAMPLE"),
        ("github.example.evil.example", "The name ends in evil.example."),
        ("github.example.evil.co.uk", "The name ends in evil.co.uk."),
        ("8.8.8.8", "a bare address"),
    ],
)
def test_a_look_alike_cannot_pass(name, shown):
    question = host_question(parse_endpoint(name, 443), offers_always=True)
    assert shown in question.detail and question.detail.isascii()


def test_the_end_of_a_long_name_comes_first():
    name = "github.example." + "a" * 60 + ".evil.example"
    question = host_question(Endpoint(name, 443), offers_always=True)
    for first_line in (question.title, question.detail.splitlines()[0]):
        assert "evil.example:443" in first_line and "github" not in first_line
    assert f"{name}:443" in question.detail


def test_a_name_cannot_become_an_option_of_the_command_that_allows_it():
    assert "`acp-sandbox allow a.test`" in allow_remedy(Endpoint("a.test", 443))
    assert "`acp-sandbox allow -- --forget`" in allow_remedy(Endpoint("--forget", 443))
