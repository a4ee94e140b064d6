"""Draws assets/jobs.png: the start of one episode of several example jobs, with its goal.

MUJOCO_GL=egl python results/scripts/jobs_picture.py
"""

from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

import her

DOCS = Path(__file__).parents[2] / "docs"
JOBS = {
    "tee": "Push to a pose",
    "bin": "Put in",
    "stack": "Stack",
    "peg": "Insert",
    "door": "Open",
    "wall": "Keep clear",
    "block": "Pick at any yaw",
    "tidy": "Open, then put in",
}
SIDE, COLUMNS = 220, 4


def main() -> None:
    sheet = Image.new("RGB", (COLUMNS * SIDE, len(JOBS) // COLUMNS * SIDE))
    for number, (name, title) in enumerate(JOBS.items()):
        env = her.make_env(
            DOCS / f"examples/jobs/{name}.toml", render_mode="rgb_array", width=3 * SIDE, height=3 * SIDE
        )
        env.reset(seed=2)
        picture = Image.fromarray(env.render()).crop((SIDE // 2, SIDE // 2, 5 * SIDE // 2, 5 * SIDE // 2)).reduce(2)
        env.close()
        ImageDraw.Draw(picture).text((8, SIDE - 24), title, "black", ImageFont.load_default(15))
        sheet.paste(picture, (number % COLUMNS * SIDE, number // COLUMNS * SIDE))
    sheet.quantize(128, Image.Quantize.FASTOCTREE).save(DOCS.parent / "assets/jobs.png", optimize=True)


if __name__ == "__main__":
    main()
