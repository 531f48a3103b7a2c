"""Redraw the manual's pictures: each is the figure of the Python block just above it."""

import contextlib
import io
import re
import tempfile
from pathlib import Path

from matplotlib import pyplot as plt
from PIL import Image

DOCS = Path(__file__).resolve().parents[1]
BLOCK = re.compile(r"^```python\n(.*?)^```\n(?:\n!\[[^\]]*\]\((images/\w+\.png)\))?", re.M | re.S)

for page in ("tutorial.md", "plots.md"):
    namespace = {}
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for code, picture in BLOCK.findall((DOCS / page).read_text(encoding="utf-8")):
            exec(code, namespace)
            if picture:
                plt.savefig(drawn := io.BytesIO(), dpi=120)
                # A palette makes the files a third of the size.
                small = Image.open(drawn).convert("RGB").quantize(96, Image.Quantize.FASTOCTREE)
                small.putpalette([255 if v > 250 else v for v in small.getpalette()])
                small.save(DOCS / picture, optimize=True)
            plt.close("all")
