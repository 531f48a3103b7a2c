"""Taking a cache file that was cut short, as a killed job can leave one, for a missing file.

Numba would raise on every later run. PyTensor keeps compiled graphs in Numba's files too, and
reads them within the user's own calls, so the one place to mend both is Numba's reader.
"""

import pickle
from typing import Any

from numba.core.caching import IndexDataCacheFile

_CUT_SHORT = pickle.UnpicklingError, EOFError
_load, _save = IndexDataCacheFile.load, IndexDataCacheFile.save


def _load_if_whole(file: IndexDataCacheFile, key: Any) -> Any:
    try:
        return _load(file, key)
    except _CUT_SHORT:
        return None


def _save_over(file: IndexDataCacheFile, key: Any, data: Any) -> None:
    try:
        _save(file, key, data)
    except _CUT_SHORT:
        # Saving reads the index first.
        file.flush()
        _save(file, key, data)


def tolerate_damage() -> None:
    """Make Numba compile again, and write the file again, where it cannot read one."""
    IndexDataCacheFile.load, IndexDataCacheFile.save = _load_if_whole, _save_over
