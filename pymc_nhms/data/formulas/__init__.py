"""Formulas: formulaic parses them and supplies contrasts and splines; no text is ever executed."""

from pymc_nhms.data.formulas.design import Design
from pymc_nhms.data.formulas.parsing import INTERCEPT, Formula, lagged, parse_formula, quote, spelt
from pymc_nhms.data.formulas.term_graphs import Labels

__all__ = ["INTERCEPT", "Design", "Formula", "Labels", "lagged", "parse_formula", "quote", "spelt"]
