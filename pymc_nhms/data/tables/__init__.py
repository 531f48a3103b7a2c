"""The one place where users' tables are checked and put in order."""

from pymc_nhms.data.tables.reading import read_table
from pymc_nhms.data.tables.table import Column, Table, pick
from pymc_nhms.data.tables.used_columns import Columns

__all__ = ["Column", "Columns", "Table", "pick", "read_table"]
