"""`python -m bench.publish [TABLE=]FILE.json ...` replaces each suite's table, or the one named."""

import json
import sys
from pathlib import Path

from bench.publish import sections, summaries, tables, with_section

for argument in sys.argv[1:]:
    name, _, path = argument.rpartition("=")
    document = json.loads(Path(path).read_text())
    name = name or document["suite"]
    if name not in sections():
        sys.exit(f"no table is called {name}; there are {', '.join(sections())}")
    page, _ = sections()[name]
    page.write_text(with_section(page, name, tables.write(document)))
for page, text in summaries().items():
    page.write_text(text)
