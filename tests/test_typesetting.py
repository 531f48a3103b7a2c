from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest

import pymc_nhms as nhms
from pymc_nhms.typesetting import Report, number

NAME = "<script>alert('$x$')</script> & a rather long name for one column of a table"


@pytest.fixture
def odd_fit(plain):
    data = plain.rename(columns={"x": NAME})
    emission = nhms.Normal(f"y ~ `{NAME}` + lag(y, 1) + lag(y, 2) + lag(y, 3)")
    return nhms.Model(data, regimes=2, emission=emission).fit(starts=2)


class Parsed(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize(("columns", "limit"), [(60, 60), (80, 80), (250, 100)])
def test_fits_and_models_keep_within_the_terminal(odd_fit, monkeypatch, columns, limit):
    monkeypatch.setenv("COLUMNS", str(columns))
    for shown in (odd_fit, odd_fit.model):
        assert max(map(len, repr(shown).splitlines())) <= limit
        assert NAME.replace(" ", "") in "".join(repr(shown).split())


def test_names_stay_text_in_a_notebook(odd_fit):
    for shown in (odd_fit, odd_fit.model):
        page = Parsed(shown._repr_html_())
        assert "script" not in page.tags
        assert NAME in page.text


def test_the_lynx_equations_read_as_in_the_paper(lynx_fit):
    text = repr(lynx_fit)
    assert "y_mu[0] = 0.5427 + 1.115 lag(y, 1) - 0.2393 lag(y, 2)" in text
    assert "logit(1 -> 0) = 9.129 - 3.352 lag(y, 2)" in text


def test_equations_break_between_terms():
    equation = "y_mu[0] = 1" + "".join(f" - 0.{n} lag(y, {n})" for n in range(1, 10))
    first, *others = Report([], [equation]).text(60).splitlines()
    assert others
    assert all(line.startswith(" " * 10 + "- 0.") for line in others)
    assert " ".join([first, *map(str.strip, others)]) == equation


def test_notes_become_footnotes_and_long_tables_are_cut():
    table = pd.DataFrame({"estimate": np.arange(100.0), "note": ["on the boundary", ""] * 50})
    text = Report([], table=table).text()
    assert text.count("on the boundary") == 1
    assert text.count("(1)") == 41
    assert "20 more rows" in text


def test_a_table_is_tightened_before_a_name_is_broken():
    name = "transition_coef[0, 1, lag(y, 2)]"
    table = pd.DataFrame([[-1234.0] * 5, [0.01234] * 5], [name, "sigma"], list("abcde"))
    lines = Report([], table=table).text(80).splitlines()
    assert lines[1].startswith(name)
    assert max(map(len, lines)) <= 80


def test_control_characters_are_spelt_out():
    assert Report([("Emission", "a\x1b[2Jb")]).text() == r"Emission  a\x1b[2Jb"


@pytest.mark.parametrize(
    ("value", "error", "text"),
    [(1000003.137, 0.1, "1000003.137"), (123456.7, np.nan, "123457"), (-0.0, 1, "0"),
     (1.23456e-7, 1e-7, "1.235e-07"), (-np.inf, 1, "-inf")],
)  # fmt: skip
def test_numbers_show_the_digits_that_matter(value, error, text):
    assert number(value, error) == text
