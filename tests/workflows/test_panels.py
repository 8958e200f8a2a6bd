import itertools

import pytest

from tests.architect.helper import REFUSAL
from tests.workflows.helper import opinion, run

DRINKS = "milk, tea, gin, tea"


def ballot_for(option, ask):
    return {"reason": "Best.", "choice": next(int(label[7:]) for label, text in ask.data.items() if text == option)}


def test_each_judge_sees_another_order_and_the_majority_wins():
    wishes = iter(["tea", "milk", "tea"])
    result, worker = run("vote", lambda ask: ballot_for(next(wishes), ask), question="Which?", options=DRINKS)
    assert (result["winner"], result["tied"]) == ("tea", False)
    assert [(each["option"], each["votes"]) for each in result["tally"]] == [("milk", 1), ("tea", 2), ("gin", 0)]
    assert sorted(worker.given("option 1")) == ["gin", "milk", "tea"]


def test_a_tie_gets_a_casting_vote_among_the_leaders():
    wishes = iter(["gin", "tea", "gin"])
    result, worker = run("vote", lambda ask: ballot_for(next(wishes), ask), question="?", judges=2, options=DRINKS)
    assert (result["winner"], result["tied"]) == ("gin", True)
    assert list(worker.asks[-1].data.values()) == ["tea", "gin"]


@pytest.mark.parametrize(
    ("opinions", "verdict"),
    [
        (["supported", "refuted", "supported"], "supported"),
        (["refuted", "refuted", "unsure"], "refuted"),
        (["supported", "refuted", "unsure"], "unsure"),
        (["supported", None, None], "unsure"),
        ([None, None, None], "failed"),
    ],
)
def test_a_verdict_needs_a_majority_of_all_the_sceptics(opinions, verdict):
    replies = iter(opinion(each) if each else REFUSAL for each in opinions)
    status = "partial" if None in opinions else "succeeded"
    [row], worker = run("verify", lambda ask: next(replies), status, claims="It rains.", context="Wet streets.")
    assert (row["claim"], row["verdict"]) == ("It rains.", verdict)
    assert [ask.data for ask in worker.asks] == [{"evidence": "Wet streets.", "claim": "It rains."}] * 3


def test_views_are_independent_and_a_failed_one_is_not_weighed():
    def rule(ask):
        return {"cook": "Salt.", "nurse": REFUSAL, None: "Both."}[ask.data.get("perspective")]

    result, worker = run("perspectives", rule, "partial", question="Soup?", perspectives="cook, nurse")
    assert result["summary"] == "Both."
    assert [(view["text"], bool(view["error"])) for view in result["views"]] == [("Salt.", False), ("", True)]
    assert worker.given("views") == ['[{"perspective": "cook", "view": "Salt."}]']


def test_perspectives_are_picked_where_none_are_given():
    assert len(run("perspectives", question="Soup?", count=4)[0]["views"]) == 4


def drafting(passing):
    numbers = itertools.count(1)

    def rule(ask):
        return (
            {"problems": [] if ask.data["draft"] == passing else ["Dull."]} if ask.schema else f"draft {next(numbers)}"
        )

    return rule


def test_refine_stops_at_the_draft_that_passes():
    result, worker = run("refine", drafting("draft 2"), task="A poem.")
    assert result == {"text": "draft 2", "passed": True, "rounds": 2, "problems": []}
    assert worker.given("problems") == ['["Dull."]']


def test_a_text_that_never_passes_is_the_one_last_reviewed_and_the_run_is_partial():
    result, _ = run("refine", drafting(None), "partial", task="A poem.", draft="Mine.", rounds=2)
    assert result == {"text": "draft 1", "passed": False, "rounds": 2, "problems": ["Dull."]}


def test_a_search_ends_after_enough_rounds_with_nothing_new():
    rounds = iter([["C", "C++"], ["c."], ["Go"], [" go "], []])
    result, worker = run("until-dry", lambda ask: next(rounds), task="Languages.", finders=1)
    assert result == {"items": ["C", "C++", "Go"], "dry": True, "rounds": 5}
    assert worker.given("found so far")[-1] == '["C", "C++", "Go"]'


def test_a_search_that_never_runs_dry_says_so():
    numbers = itertools.count()
    result, _ = run("until-dry", lambda ask: [str(next(numbers))], "partial", task="Numbers.", rounds=2)
    assert (len(result["items"]), result["dry"]) == (4, False)
