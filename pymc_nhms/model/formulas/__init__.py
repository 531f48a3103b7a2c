"""Formulas: formulaic parses them and supplies contrasts and splines; no text is ever executed."""

from pymc_nhms.model.formulas.design import Design
from pymc_nhms.model.formulas.parsing import INTERCEPT, Formula, parse_formula, quote

__all__ = ["INTERCEPT", "Design", "Formula", "parse_formula", "quote"]
