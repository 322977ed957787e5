"""Repeats both of the paper's tables on nano: `python -m benchmarks.tables FOLDER [STEPS]`. It resumes.

Every trained row starts from the bundled backbone and gets STEPS optimiser steps in all.
"""

import json
import subprocess
import sys
from pathlib import Path

CLIPS = {"simple": 10_000, "interactions": 20_000}
COLUMNS = ("mse", "fvd", "fvmd", "iou", "iou_struck", "follows")


def kinemask(*arguments: object) -> None:
    subprocess.run([sys.executable, "-m", "kinemask", *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)


def main(folder: Path, steps: int) -> None:
    for kind, count in CLIPS.items():
        kinemask("dataset", "--config=nano", "--kind", kind, "--count", count, "-o", folder / kind)
        kinemask("dataset", "--config=nano", "--kind", kind, "--split=test", "-o", folder / f"{kind}-test")

    def trained(kind: str, stage: str) -> tuple[object, ...]:
        run, each = folder / f"{kind}-{stage}-{steps}", steps // 2 if stage == "both" else steps
        kinemask("train", "--config=nano", "--data", folder / kind, "--stage", stage, "--steps", each, "-o", run)
        if stage == "backbone":
            return "--backbone", run / "backbone"
        return "--backbone=nano", "--controlnet", run / f"stage{1 if stage == '1' else 2}.safetensors"

    two_stages = trained("simple", "both")
    tables = {
        "simple": {
            "Backbone": ("--backbone=nano",),
            "Stage 2 only": trained("simple", "2"),
            "Two stages": two_stages,
            "Stage 1, given all true masks": (*trained("simple", "1"), "--masks=all"),
        },
        "interactions": {
            "Backbone": ("--backbone=nano",),
            "Backbone, fine-tuned": trained("interactions", "backbone"),
            "KineMask, trained on Simple Motion": two_stages,
            "KineMask, trained on Interactions": trained("interactions", "both"),
        },
    }
    for kind, rows in tables.items():
        print(f"\n| {kind} | {' | '.join(COLUMNS)} |\n{'|---' * (len(COLUMNS) + 1)}|")
        for number, (name, models) in enumerate(rows.items()):
            if not (path := folder / f"{kind}-{steps}-row{number}.json").exists():
                kinemask("evaluate", folder / f"{kind}-test", *models, "-o", path)
            values = (json.loads(path.read_text())[column] for column in COLUMNS)
            print(
                f"| {name} | {' | '.join('-' if value is None else f'{value:.3g}' for value in values)} |", flush=True
            )


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 3000)
