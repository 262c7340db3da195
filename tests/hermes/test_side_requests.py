"""What titles and the background review cost. `long_conversation.py` has the whole of Hermes."""

import json

from hermes_sandboxed_acp.hermes.side_requests import MAX_REVIEW_CHARS, ReviewBudget

SYSTEM = {"role": "system", "content": "s" * 20_000}
INSTRUCTIONS = {"role": "user", "content": "Review. " * 1000}


def turn(number, calls=10):
    rows = [{"role": "user", "content": f"Turn {number}."}]
    for call_id in (f"{number}-{index}" for index in range(calls)):
        call = {"id": call_id, "function": {"name": "junie_execute", "arguments": "{}"}}
        rows.append({"role": "assistant", "tool_calls": [call]})
        rows.append({"role": "tool", "tool_call_id": call_id, "content": "word " * 800})
    return [*rows, {"role": "assistant", "content": "Done."}]


def review(budget, history, *, overhead=40_000, is_asked_for=False):
    messages = [SYSTEM, *history, INSTRUCTIONS]
    return budget.messages_for(messages, overhead=overhead, is_asked_for=is_asked_for)


def size(messages):
    return sum(len(message.get("content") or "") for message in messages)


def turns_in(messages):
    return [row["content"] for row in messages[:-1] if row["role"] == "user"]


def test_reviews_keep_to_their_share_and_see_each_turn_once():
    budget, history, spent, covered = ReviewBudget(), [], 0, []
    for number in range(30):
        history += turn(number)
        if sent := review(budget, history):
            budget.finished()
            spent += 40_000 + size(sent)
            covered += turns_in(sent)
    assert spent <= 1.25 * size([SYSTEM, *history])
    assert covered == [f"Turn {number}." for number in range(len(covered))] and len(covered) > 27


def test_a_review_goes_on_with_its_calls_and_one_cut_short_covers_nothing():
    budget, history = ReviewBudget(), turn(1)
    first = review(budget, history)
    own = turn("review", calls=1)[1:3]
    again = [SYSTEM, *history, INSTRUCTIONS, *own]
    assert budget.messages_for(again, overhead=0, is_asked_for=False) == [*first, *own]

    history += [*turn(2), *turn(3)]
    assert turns_in(review(budget, history, overhead=0)) == ["Turn 1.", "Turn 2.", "Turn 3."]
    budget.finished()
    compressed = [{"role": "user", "content": "A summary."}, *turn(3), *turn(4)]
    assert turns_in(review(budget, compressed, overhead=0)) == ["A summary.", "Turn 4."]


def test_a_chat_is_still_reviewed_every_ten_turns_and_whenever_the_user_asks():
    budget, history, ran = ReviewBudget(), [], []
    for number in range(21):
        history += turn(number, calls=0)
        if review(budget, history):
            budget.finished()
            ran.append(number)
    assert ran == [0, 10, 20]
    assert len(turns_in(review(budget, history, is_asked_for=True))) == 21
    long = [row for number in range(100) for row in turn(number)]
    assert size(review(ReviewBudget(), long)) <= MAX_REVIEW_CHARS + size([SYSTEM, INSTRUCTIONS])


def test_a_title_and_a_review_that_is_put_off_start_no_container(provider, rig):
    wanted = {"type": "json_schema", "json_schema": {"name": "session_title"}}
    words = "Mend the roof of the shed before it rains\nPlease."
    title = provider.ask(words, conversation=None, response_format=wanted).choices[0].message
    assert json.loads(title.content) == {"title": "Mend the roof of the shed before"}
    assert not (rig.state / "audit").exists()

    answers = [
        provider.ask([*turn(number, calls=0), INSTRUCTIONS], review=True).choices[0].message.content
        for number in range(2)
    ]
    assert answers == ["Hello.", "Nothing to save."]
