"""Every speed benchmark, one after another. `make bench` runs this.

    python benchmarks/speed.py [NAME...]

Those that count CPU time come first. The last two count time on the clock, and need an idle machine.
"""

import subprocess
import sys
from pathlib import Path

from timing import data_folder

NAMES = [
    *["reader", "loader", "loading", "features", "localizer", "masked_transformer", "captions", "dense_scores"],
    *["training_loop", "bootstrap", "memory", "scale", "widgets", "interfaces"],
]

if __name__ == "__main__":
    data_folder()  # or say that it is missing, before any work
    failed = []
    for name in sys.argv[1:] or NAMES:
        print(f"\n## {name}", flush=True)
        if subprocess.run([sys.executable, Path(__file__).with_name(f"{name}.py")]).returncode:
            failed.append(name)
    sys.exit(f"These failed: {', '.join(failed)}." if failed else 0)
