"""Formulas: formulaic parses them and supplies contrasts and splines; no text is ever executed."""

from pymc_nhms.data.formulas.design import Design
from pymc_nhms.data.formulas.parsing import INTERCEPT, Formula, lagged, parse_formula, quote, spelt

__all__ = ["INTERCEPT", "Design", "Formula", "lagged", "parse_formula", "quote", "spelt"]
