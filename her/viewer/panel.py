"""The panel beside the picture: its texts, its controls and its two charts."""

import html
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import viser

from her.robots.marks import COLOURS, Role
from her.viewer.play import Conditions

_WIDTH = 300  # pixels
_ROLES: dict[Role, str] = {
    "goal": "goal",
    "tolerance": "tolerance",
    "start": "objects, and where they start",
    "region": "where goals lie",
    "container": "container",
    "obstacle": "must not be touched",
    "effector": "effector",
}
_STYLE = "padding: 0.1em 0.9em 0.4em; font-size: 0.85em; line-height: 1.35; overflow-wrap: anywhere"
_KEY = '<span style="white-space: nowrap; margin-right: 0.7em"><span style="color: {}">■</span> {}</span>'
_CHART = """<svg viewBox="0 0 270 64" role="img" font-size="10" text-anchor="end" fill="#666">
<path d="M44 6V50H264" fill="none" stroke="#ccc"/>
<polyline points="{line}" fill="none" stroke="#1c7ed6" stroke-width="2"/>
<text x="39" y="10">{high:.3g}</text><text x="39" y="52">{low:.3g}</text><text x="264" y="62">{end:,.0f} steps</text>
{dots}</svg>"""
_DOT = '<circle cx="{:.1f}" cy="{:.1f}" r="4" fill="#e8590c"/>'
_BUTTONS = ("Back", "Step", "Replay", "Reset", "Next failure")


class Text:
    """Lines of plain text. Names come from users' files, so none is taken for markup."""

    def __init__(self, gui: Any) -> None:
        self._handle = gui.add_html("")

    def show(self, heading: str, *lines: str, markup: str = "") -> None:
        body = f"<b>{html.escape(heading)}</b>" + "".join(f"<div>{html.escape(line)}</div>" for line in lines) + markup
        content = f'<div style="{_STYLE}">{body}</div>'
        if content != self._handle.content:
            self._handle.content = content


class Chart(Text):
    """A small curve under a caption, with a dot on one point."""

    def draw(self, caption: str, x: Any, y: Any, picked: Any, limits: Any = None) -> None:
        x, y = np.array(x, float), np.array(y, float)
        low, high = limits or (y.min(), y.max())
        across = 44 + 220 * x / (x.max() or 1)
        down = 50 - 44 * (y - low) / (high - low or 1)
        line = " ".join(f"{a:.1f},{b:.1f}" for a, b in zip(across, down, strict=True))
        dots = "".join(_DOT.format(across[one], down[one]) for one in np.flatnonzero(x == picked))
        self.show("", caption, markup=_CHART.format(line=line, dots=dots, low=low, high=high, end=x.max()))


class Panel:
    def __init__(self, server: viser.ViserServer, repeats: bool, on_use: Callable[[str, Any], object]) -> None:
        """`on_use` takes the name of what the user has changed or pressed and its value, on viser's thread."""
        gui: Any = server.gui
        gui.main_panel.dock_right()
        gui.main_panel.set_width(_WIDTH)
        self.title, self.status = Text(gui), Text(gui)
        self.paused = gui.add_checkbox("Pause", False)
        self.time = gui.add_slider("Time", 0, 1, 1, 0)
        buttons = gui.add_button_group("Episode", _BUTTONS, hint="Reset starts the next episode")
        self.values, self.success, self.legend = Chart(gui), Chart(gui), Text(gui)
        self._sliders = (
            gui.add_slider("Delay", 0, 10, 1, 0, hint="Steps by which each action comes later than in the task"),
            gui.add_slider("Noise", 0.0, 0.05, 0.001, 0.0, hint="Added to every number that the policy observes"),
            gui.add_slider("Mass", 0.1, 10.0, 0.1, 1.0, hint="A factor for the objects' mass, or else the robot's"),
        )
        self.repeats = gui.add_checkbox("Reset at the end", repeats)
        self.names = gui.add_checkbox("Names", True)

        def report(name: str) -> Any:
            async def used(event: Any) -> None:
                if event.client:  # and not the viewer itself
                    on_use(name, event.target.value)

            return used

        buttons.on_click(report("button"))
        self.time.on_update(report("time"))

    @property
    def conditions(self) -> Conditions:
        """A slider's box also takes numbers that are typed."""
        return Conditions(*(min(max(slider.value, slider.min), slider.max) for slider in self._sliders))

    def forbid_delay(self) -> None:
        self._sliders[0].disabled = True

    def show_legend(self, roles: Sequence[str], hints: Sequence[str]) -> None:
        colours = {text: COLOURS[role] for role, text in _ROLES.items() if role in roles}
        items = [_KEY.format(_css(colour, text), text) for text, colour in colours.items()]
        self.legend.show("", *hints, markup=" ".join(items))


def _css(colour: Sequence[float], text: str) -> str:
    red, green, blue = (round(255 * part) for part in colour[:3])
    return f"rgb({red} {green} {blue} / {0.35 if text == 'tolerance' else 1})"
