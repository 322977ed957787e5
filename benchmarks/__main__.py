"""Every speed and memory figure in one table: `python -m benchmarks [PART ...]`."""

import subprocess
import sys

PARTS = {
    "work": "Arithmetic and memory at true size, counted",
    "loop": "Each stage of a video, beside the stock pipelines",
    "fast": "The fast quality, on nano",
    "training": "Training",
    "loading": "Loading a true-size checkpoint",
    "generation": "Start-up, and a video through each interface",
    "interfaces": "Selection and drafts through each interface",
}

if unknown := [part for part in sys.argv[1:] if part not in PARTS]:
    sys.exit(f"The parts are {', '.join(PARTS)}, not {unknown[0]}.")
failed = []
for part in sys.argv[1:] or PARTS:
    print(f"\n{PARTS[part]}", flush=True)
    # A process each, so that no part inherits another's memory or caches.
    if subprocess.run([sys.executable, "-m", f"benchmarks.{part}"], check=False).returncode:
        failed.append(part)
sys.exit(f"These parts failed: {', '.join(failed)}." if failed else 0)
