"""From a table and formulas to the arrays, parameters and graphs of one model."""
