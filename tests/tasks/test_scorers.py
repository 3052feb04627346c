import json
import random

import pytest

from trainsmith.models.tool_calls import ToolCall
from trainsmith.tasks import solver_trace
from trainsmith.tasks.loading import installed_families, make_task
from trainsmith.tasks.scorers import Scorer, choose_scorer, default_score

MOODS = ("negative", "neutral", "positive")
LETTERS = ("A", "B", "C", "D")


def chosen(answers, match=None):
    return choose_scorer([[answer] for answer in answers], match)


def call(name, /, **arguments):
    return str(ToolCall(name, arguments))


def misjudged(scorer, answer, right, wrong):
    verdicts = dict.fromkeys(right, 1) | dict.fromkeys(wrong, 0)
    return [reply for reply, due in verdicts.items() if scorer.score([answer], reply) != due]


def test_a_number_is_read_from_working_and_never_from_guesses():
    right = [
        *("18", "+18", "18.", "36/2", "1.8e1", "\\frac{36}{2}", "x = 18", "18kg", "18, not 17"),
        *("6 times 3 is 18", "After 3 days, she has earned $18.", "She ate 3, so 18 are left."),
        *("The answer is 18 because 6 * 3 = 18.", "Answer: 18 (6 * 3)", "**Answer:** 18"),
        *("She makes \\boxed{18} dollars in 2 days.", "\\boxed{18 \\text{ eggs}}", "6*3=18\n18"),
        *(
            "It is not 17, it is 18.",
            "x = 20 - 2\nx = 18",
            "With no tax it is 18.",
            "The number who did not pass is 18.",
            "20 - 2 = 18",
        ),
        *("<think>4 or 5?</think>18", "#### 1. Add\n9 + 9 = 18", "The answer is:\n18"),
        *("To find the answer: 9 + 9 = 18. Then 18 * 1 = 18", "#### 18\nHope that helps!"),
        *("She has 20 eggs. She eats 2 eggs. She has 18 eggs left.", "18 students did not pass."),
        *(
            "Each costs 9. There are 2. So the total is 18.",
            "So she pays 9 x 2 = 18 for 2 hats.\n18",
        ),
    ]
    wrong = [
        *("", "17, 18", "17\n18", "17. 18.", "17 and 18", "17-18", "17 to 18", "17/18", "3:18"),
        *("18 or 19", "18, 19", "17 eggs, 18 eggs", "It is 17. It is 18.", "x = 17, x = 18"),
        *("not 18", "It isn't 18.", "18 is not the answer.", "I don't think the answer is 18."),
        *("Maybe 18", "It could be 18.", "Is it 18?", "18. Or maybe not.", "more than 18", ">18"),
        *("\\boxed{17} \\boxed{18}", "17 or \\boxed{18}", "\\boxed{17, 18}", "#### 17\n#### 18"),
        *("\\boxed{18} or 19", "#### 18\n19\n20", "The answer is 17. The answer is 18."),
        *("The answer is not \\boxed{18}", "17, not 18", "18 million", "minus 18", "\u201318"),
        *("1\u2078", "sqrt(18)", "\\sqrt{18}", "2 + 18", "A18", "1.2.18", "1,8", "18/0", "18k"),
        *("- 17\n- 18", "The answer is 17. I checked it 18 times.", "17 out of 18", "2 * 18"),
        *(call("add", a=18), "add(a=4, b=18)", "<think>18", "16 17 \\boxed{18} 19"),
    ]
    assert misjudged(Scorer("number"), "18", right, wrong) == []


def test_long_numbers_are_compared_exactly():
    assert misjudged(Scorer("number"), str(10**20), [f"{10**20:,}"], [str(10**20 + 1)]) == []


@pytest.mark.parametrize(
    ("labels", "answer", "right", "wrong"),
    [
        (
            MOODS,
            "positive",
            [
                *("Sentiment: **positive**", "It is positive, not negative.", '{"x": "positive"}'),
                *("Positive. Neither price nor taste is a problem.", "Not negative but positive"),
                "It starts negative and ends well.\nAnswer: positive",
            ],
            [
                *("positive or something", "Maybe positive", "It isn't very positive.", ""),
                *("non-positive", "positive/negative", "Positive is wrong.", "Is it positive?"),
                *("anything but positive", "Answer: negative\nAnswer: positive", "positively"),
                *("Answer: positive\nnegative\nneutral", "not_positive", "positive\nnegative"),
            ],
        ),
        (
            LETTERS,
            "A",
            ["a", "A.", "The answer is A.", "A is right", "A) tea or coffee", "\\boxed{A}"],
            ["A city", "It is a guess", "A B C D", "A) or B)", "A, B", "not A"],
        ),
        (LETTERS, "B", ["B, a city", "B: Lisbon", "A good choice is B"], ["A) B)", "Bob"]),
        (("no", "yes"), "no", ["No.", "No, it is not.", "No it isn't"], ["no idea", "yes no"]),
        (("no", "yes"), "yes", ["Yes, there is no doubt."], ["yes and no", "No. Yes."]),
        (("C", "C#", "C++"), "C", ["c", "It is C."], ["C++", "C#", "It is C++."]),
        (("C", "C#", "C++"), "C++", ["c++", "It is C++."], ["C", "C#"]),
        (("A", "A+", "A-"), "A-", ["a-", "Grade: A-", "A\u2212"], ["A", "A+"]),
        (("CO", "Co"), "Co", ["Co", "It is Co."], ["CO", "co", "CO Co"]),
        (("0", "1.0"), "1", ["1", "1.0", "Class 1"], ["0", "0 1", "0.1", "-1", "10"]),
        (("1", "2", "3", "4", "5"), "5", ["5 stars"], ["4 out of 5", "4/5", "4.5", "9 8 7 5"]),
        (("3.1", "3.10"), "3.1", ["3.1"], ["3.10"]),
        (("(", ")", "?"), "?", ["?"], ["(", "!"]),
        (("*", "**", "***"), "**", ["**"], ["*", "***"]),
        (("card", "fee"), "card_fee", ["Card fee", "It is card_fee."], ["card", "fee"]),
        (("card", "fee"), "card", ["card"], ["card_lost", "lost-card"]),
        (("ham", "spam"), "not spam", ["Not spam.", "It is not spam."], ["spam"]),
        (("not spam", "spam"), "spam", ["It is spam."], ["It is not spam.", "spam, not spam"]),
        (("lost?", "paid"), "lost?", ["lost", "It is lost?"], ["paid"]),
        (("caf\u00e9", "bar"), "caf\u00e9", ["CAFE\u0301"], ["bar"]),
    ],
)
def test_a_label_must_be_named_alone(labels, answer, right, wrong):
    assert misjudged(Scorer("label", labels), answer, right, wrong) == []


@pytest.mark.parametrize(
    ("answer", "right", "wrong"),
    [
        (
            "Paris",
            ["paris.", "The capital is Paris.", "Answer: Paris", "Paris is the capital of France."],
            [
                *("Lyon, Paris", "Lyon\nParis", "Lyon or Paris", "It is Lyon. It is Paris."),
                *("Paris is not the capital.", "Maybe it is Paris", "It is Lyon and Paris"),
                *("Paris Hilton", "Answer: Lyon\nAnswer: Paris", "Is it Paris?"),
            ],
        ),
        ("the Nile", ["Nile", "It is the Nile."], ["the Blue Nile"]),
        ("007", ["007", "The code is 007."], ["7", "7.0", "006 007"]),
        ("a b c", ["A, B, C"], ["b c", "c b a"]),
        ("6.0", ["6", "It has 6 legs."], ["60"]),
    ],
)
def test_free_text_must_be_given_whole(answer, right, wrong):
    assert misjudged(Scorer("text"), answer, right, wrong) == []


def test_any_accepted_answer_counts():
    replies = ("NYC", "It is New York.", "Boston")
    assert [Scorer("text").score(["New York", "NYC"], reply) for reply in replies] == [1, 1, 0]


def test_json_is_compared_by_value():
    answer = '{"a": [1, 2], "b": true}'
    right = ['{"b":true,"a":[1.0,2e0]}', f"Here it is:\n```json\n{answer}\n```\nAnything else?"]
    wrong = [
        *('{"a": [1, 2], "b": 1}', '{"a": [true, 2], "b": true}', '{"a": [2, 1], "b": true}'),
        *('{"a": ["1", 2], "b": true}', '{"A": [1, 2], "b": true}', '{"a": [1, 2]}'),
        *('{"a": [1, 2], "b": false, "b": true}', '{"a": [1, 2], "b": true, "c": null}'),
        *(f"{{}} {answer}", f"{answer} {{}}", f"[{answer}]", f'{{"x": {answer}', f"not {answer}"),
    ]
    assert misjudged(Scorer("json"), answer, right, wrong) == []
    assert misjudged(Scorer("json"), "[NaN, 0.1]", ["[NaN,0.10]"], ["[null, 0.1]"]) == []


def test_calls_are_right_by_name_and_arguments_in_any_order():
    one, two = call("add", a=1, b=[2]), call("neg", a=True)
    right = [two + one, f"Let me see.\n{call('add', b=[2.0], a=1)}\n{two}"]
    wrong = [
        *(one, one + one, one + two + two, one + call("neg", a=1), one + call("not", a=True)),
        *(one + call("neg", a=True, b=0), one + two + "<tool_call>{", f"<think>{one}{two}"),
    ]
    assert misjudged(Scorer("call"), one + two, right, wrong) == []


def test_a_pattern_lists_accepted_values_and_what_may_be_left_out():
    pattern = json.dumps([{"f": {"a": [1, 2], "b": ["", "x"], "c": [[{"d": [3], "e": ["", 4]}]]}}])
    right = [call("f", a=2, c=[{"d": 3}]), call("f", a=1, b="x", c=[{"d": 3, "e": 4}])]
    wrong = [
        *(call("f", c=[{"d": 3}]), call("f", a=[1, 2], c=[{"d": 3}]), call("f", a=1, c=[{"e": 4}])),
        *(call("f", a=1, b="y", c=[{"d": 3}]), call("f", a=1, c=[{"d": 3, "z": 0}]), pattern),
    ]
    assert misjudged(Scorer("call"), pattern, right, wrong) == []
    overlapping = json.dumps([{"f": {"a": [1, 2]}}, {"f": {"a": [1]}}])
    right, wrong = [call("f", a=1) + call("f", a=2)], [call("f", a=2) * 2]
    assert misjudged(Scorer("call"), overlapping, right, wrong) == []


def test_a_row_of_plain_text_among_calls_wants_no_call():
    scorer = chosen([call("f"), "I cannot help with that.", "Oslo"])
    wrong = ["", call("f"), "Sorry. <tool_call>{", '{"name": "f", "arguments": {}}']
    assert misjudged(scorer, "I cannot help with that.", ["No tool does that."], wrong) == []
    assert misjudged(scorer, "Oslo", ["It is Oslo."], ["Rome", "Oslo" + call("f")]) == []
    assert misjudged(scorer, call("f"), [call("f")], ["No tool does that."]) == []


@pytest.mark.parametrize(
    ("answer", "reply", "ending", "exact"),
    [
        ("New York", ' "new  york". ', 1, 1),
        ("New York", "It is **New York**!", 1, 0),
        ("New York", "New York or Boston", 0, 0),
        ("5", "3.5", 0, 0),
        ("5", "-5", 0, 0),
        ("C", "C++", 0, 0),
        ("?", "?", 1, 1),
        ("1, 2, 3", "1,2,3", 1, 1),
        ("12000", "12,000.", 1, 1),
        ("10 kg", "10kg", 1, 1),
        ("\u5317\u4eac", "\u662f\u5317\u4eac\u3002", 1, 0),
        ("5", ".5", 0, 0),
        ("5", "\u22125", 0, 0),
        ("5kg", "3.5kg", 0, 0),
        ("a != b", "a = b", 0, 0),
        ("5", "", 0, 0),
        ("spam", "not spam", 0, 0),
        ("6.0", "6", 1, 1),
        ("7", "007", 0, 0),
        ("[1,234]", "[1234]", 0, 0),
        ("[1,234]", "It is [1, 234].", 1, 0),
    ],
)
def test_ending_and_exact(answer, reply, ending, exact):
    assert [Scorer(m).score([answer], reply) for m in ("ending", "exact")] == [ending, exact]


def test_ending_tells_a_label_from_a_longer_one():
    scorer = chosen(["good", "very good"] * 10, "ending")
    assert misjudged(scorer, "good", ["It is good."], ["very good", "It is very good."]) == []
    assert misjudged(scorer, "very good", ["It is very good."], ["good"]) == []


@pytest.mark.parametrize(
    ("answer", "right", "wrong"),
    [
        (
            "42",
            [
                *("The result is 42.", "Result: 42", "40 + 2 = 42", "I get 42!", "[42]", "$42"),
                *("The result modulo 100 is 42.", "Deploy 42", "#42", "Account 7 now holds 42."),
                *("No errors came up. The balance is 42", "The result of 40 plus 2: 42"),
            ],
            ["3.42", "40 41 42", "-42", "41 or 42", "not 42", "42 or something", "042"],
        ),
        ("07", ["07", "It is 07."], ["7", "06 07"]),
        ("2.5", ["It is 2.50"], ["5", "12.5"]),
        (
            "Bob",
            [
                *(
                    "The author is Bob",
                    "bob",
                    "It was written by Bob.",
                    "That's Bob.",
                    "Ann -> Bob",
                ),
                *("Ann's boss is Bob.", "I found Bob", "So, Bob.", "(Bob)", "The author is:\nBob"),
                *("I followed each link in turn.\nBob", "Found Bob", "The Answer Is Bob"),
            ],
            ["Ann Bob", "Ann, Bob", "Ann or Bob", "Ann\nBob", "It is Ann and Bob", "ann eve bob"],
        ),
        (
            "cart",
            ["The failing service is cart.", "It hit the cart", "Service: `cart`", "It hit cart"],
            ["auth tax cart", "It is auth tax cart", "It is auth, cart", "It is not cart"],
        ),
        ("New York", ["It ends in New York."], ["York"]),
        ("No", ["The answer is no."], ["yes or no"]),
    ],
)
def test_the_default_score_wants_the_answer_last(answer, right, wrong):
    assert [reply for reply in right if default_score(answer, reply) != 1] == []
    assert [reply for reply in wrong if default_score(answer, reply) != 0] == []


@pytest.mark.parametrize("family", installed_families())
@pytest.mark.parametrize("level", ["small", "full"])
def test_each_solver_earns_the_default_score(family, level):
    task, rng = make_task(family, 0, level), random.Random(0)
    for item in (task.item(rng) for _ in range(20)):
        reply = solver_trace(task, item)[1]
        assert (
            default_score(item.answer, reply) == default_score(item.answer, f"It is {reply}.") == 1
        )


@pytest.mark.parametrize(
    ("answers", "match"),
    [
        (["spam"] * 19 + ["not spam"], "label"),
        (list("ABCD") * 5, "label"),
        (list("12345") * 4, "label"),
        ([f"intent_{n % 77}" for n in range(1000)], "label"),
        ([f"intent_{n % 10}" for n in range(20)], "label"),
        ([str(n % 40) for n in range(1000)], "number"),
        ([f"${n * 333:,}.50" for n in range(20)], "number"),
        ([f"{n:03}" for n in range(200)], "text"),
        (["unknown"] * 30 + [f"name {n}" for n in range(20)], "text"),
        (["{}", "[1]"] * 20, "json"),
        ([call("f"), "No."] * 20, "call"),
        ([], "text"),
    ],
)
def test_the_scorer_is_chosen_from_the_answers(answers, match):
    scorer = chosen(answers)
    assert scorer == Scorer(match, tuple(sorted(set(answers))) if match == "label" else ())
    assert all(scorer.score([answer], answer) for answer in answers)
    assert eval(repr(scorer)) == scorer
    assert scorer.rule.endswith(".")


def test_spellings_of_one_label_are_merged_and_symbols_are_not():
    scorer = chosen(["Spam", "spam", "spam", "ham", "ham.", "1", "1.0", "m", "M", "C", "C#"] * 5)
    assert scorer.labels == ("1", "C", "C#", "M", "ham", "m", "spam")
    assert scorer.score(["Spam"], "spam") == scorer.score(["1.0"], "1") == 1
    assert scorer.score(["m"], "M") == 0


@pytest.mark.parametrize("match", ["label", "text", "exact", "ending"])
def test_any_answer_scores_against_itself(match):
    rng = random.Random(0)
    parts = [*"aA1-.,?([*\\ \n", "not ", " or ", "answer: ", "<think>", "\u00b2", "#### ", "{}"]
    answers = ["".join(rng.choices(parts, k=rng.randint(1, 6))) for _ in range(300)]
    scorer = chosen(answers, match)
    assert [answer for answer in answers if not scorer.score([answer], answer)] == []
    for answer, reply in zip(answers, reversed(answers), strict=True):
        assert scorer.score([answer], reply + answer) in (0, 1)


@pytest.mark.parametrize(
    "unit",
    [
        *("9", "1,", "1,000", ",000", "1e", "1.", ".", " ", "[", '{"a":', "\\boxed{", "<answer>"),
        *("#### ", "answer: ", "not ", "spam ", "\u0301\u0316", "<tool_call>", "a(", "*", "\n"),
    ],
)
def test_a_long_and_repetitive_reply_is_merely_wrong(unit):
    reply = f"x{unit * (200_000 // len(unit))}x"
    for match, answer in [
        *(("number", "5"), ("label", "not spam"), ("text", "Oslo"), ("ending", "5")),
        *(("json", "[1]"), ("call", call("f"))),
    ]:
        assert Scorer(match, ("not spam", "spam")).score([answer], reply) == 0


@pytest.mark.parametrize("number", ["1e999999999", "1e" + "9" * 5000, "9" * 5000, "9^9^9^9"])
def test_a_huge_number_is_merely_wrong(number):
    assert (
        Scorer("number").score(["5"], number) == Scorer("json").score(["[5]"], f"[{number}]") == 0
    )
    assert Scorer("call").score([call("f", a=5)], call("f", a=5).replace("5", number)) == 0
