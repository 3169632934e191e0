"""Rules reproduce the model's scores."""

import re

import numpy as np
import pandas as pd
import pytest

from tests.support.frames import assert_arrays_close, fit_on_mixed_frame
from torchboost import AdaBoost, explain


def test_stumps_are_formatted_as_table():
    model = AdaBoost(3).fit(np.arange(10)[:, None], [1, 1, 1, -1, -1, -1, 1, 1, 1, -1])
    assert explain.rules(model).splitlines()[:-1] == [
        "score = +0, plus one line from each table",
        "above 0 means 1, and otherwise -1",
        "",
        "x0",
        "  +0.3213  if x0 <= 2.5",
        "  -0.526   if 2.5 < x0 <= 5.5",
        "  +0.978   if 5.5 < x0 <= 8.5",
        "  -0.3213  if x0 > 8.5",
    ]


def evaluate_condition(case, row):
    """Evaluates the text of a condition on a row."""
    low, name, test = re.fullmatch(rf"(?:(\S+) < )?({'|'.join(map(re.escape, row))}) (.*)", case).groups()
    cell = row[name]
    parse = pd.Timestamp if name == "day" else float
    if test.startswith("is "):
        return pd.isna(cell) != ("not" in test.split())
    if "{" in test:
        return (repr(cell) in test) != test.startswith("not")
    if pd.isna(cell):
        return test.endswith("or missing")
    relation, bound, *_ = test.split()
    return (cell <= parse(bound)) == (relation == "<=") and (low is None or parse(low) < cell)


@pytest.mark.parametrize(("name", "class_count", "depth"), [("logit", 3, 1), ("real", 2, 4), ("huber", 0, 3)])
def test_evaluated_rules_give_scores(name, class_count, depth):
    model, x = fit_on_mixed_frame(name, class_count, depth)
    head, *parts = explain.rules(model, digits=17).split("\n\n")

    def parse_values(text):
        return np.array(text.strip(" ()").split(", "), float)

    def evaluate_tree(lines, row):
        if len(lines) == 1:
            return parse_values(lines[0].rpartition(": ")[2])
        other = next(k for k, line in enumerate(lines) if line.startswith(lines[1].partition("if ")[0] + "else"))
        case = lines[1].partition("if ")[2].rpartition(":")[0]
        return evaluate_tree(lines[1:other] if evaluate_condition(case, row) else lines[other:], row)

    def evaluate_table(lines, row):
        (text,) = (text for text, case in (each.split("  if ") for each in lines[1:]) if evaluate_condition(case, row))
        return parse_values(text)

    constant = parse_values(re.search("= (.*), plus", head)[1])
    evaluate = evaluate_table if depth == 1 else evaluate_tree
    scores = [constant + sum(evaluate(part.splitlines(), row) for part in parts) for row in x[:40].to_dict("records")]
    assert_arrays_close(np.squeeze(scores), model(x[:40]))


def test_control_characters_in_names_are_escaped():
    text = explain.rules(AdaBoost().fit(pd.DataFrame({"a\n\x1b[2J": [1, 2]}), ["x\ny", "z"]))
    assert all(line.isprintable() for line in text.split("\n"))
    assert len(text.split("\n")) == 7


@pytest.mark.parametrize(("digits", "error_type"), [(0, ValueError), (2.5, TypeError)])
def test_invalid_digits_raises(digits, error_type):
    with pytest.raises(error_type, match=f"digits is {digits}"):
        explain.rules(AdaBoost(), digits)
