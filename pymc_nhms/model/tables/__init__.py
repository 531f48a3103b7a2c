"""The one place where users' tables are checked and put in order."""

from pymc_nhms.model.tables.reading import read_table
from pymc_nhms.model.tables.selection import Columns
from pymc_nhms.model.tables.table import Column, Table, pick

__all__ = ["Column", "Columns", "Table", "pick", "read_table"]
