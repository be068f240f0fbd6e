"""The panel beside a video: each action's Q-value now, and the state's value over time."""

import collections
import functools

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from qcade_core.errors import UserError
from qcade_core.evaluation import Episode
from qcade_core.policy import Policy, QPolicy

WIDTH, LEAST_HEIGHT, MARGIN, CHART_HEIGHT = 280, 400, 12, 80
BAR_LEFT, BAR_WIDTH = 118, 90
MOST_ROWS, LONGEST_NAME = 18, 14
HISTORY = 200  # steps
PAPER, INK, FAINT, ACCENT = (18, 22, 30), (226, 232, 240), (110, 122, 142), (250, 190, 60)


class QPanel:
    def __init__(self, policy: Policy, names: list[str]) -> None:
        if not isinstance(policy, QPolicy):
            raise UserError("This policy has no Q-values to show. Leave out --q-panel.")
        self._policy = policy
        self._names = [" ".join(name.split())[:LONGEST_NAME] for name in names]
        self._q = np.full(len(names), -np.inf)
        self._values: collections.deque[float] = collections.deque(maxlen=HISTORY)
        self._spreads: collections.deque[float] = collections.deque(maxlen=HISTORY)

    def beside(self, screen: Image.Image, episode: Episode) -> Image.Image:
        if not episode.done:  # the final state keeps the last decision in view
            self._q = np.where(episode.info.get("action_mask", 1), self._policy.q_values(episode.observation), -np.inf)
            if len(legal := self._q[np.isfinite(self._q)]):
                self._values.append(float(legal.max()))
                self._spreads.append(float(np.ptp(legal)))
        height = max(screen.height, LEAST_HEIGHT)
        panel = Image.new("RGB", (WIDTH, height), PAPER)
        _write(panel, MARGIN, 18, f"score {episode.score:,.6g}", INK)
        _write(panel, WIDTH - MARGIN, 18, f"step {episode.length:,}", FAINT, right=True)
        chart_top = height - MARGIN - CHART_HEIGHT
        self._draw_bars(panel, 36, chart_top - 26)
        self._draw_values(panel, chart_top)
        frame = Image.new("RGB", (screen.width + WIDTH, height), PAPER)
        frame.paste(screen, (0, (height - screen.height) // 2))
        frame.paste(panel, (screen.width, 0))
        return frame

    def _draw_bars(self, panel: Image.Image, top: int, bottom: int) -> None:
        """A bar is the lead over the worst action: from zero, all bars would look alike."""
        q, draw = self._q, ImageDraw.Draw(panel)
        shown = np.sort(np.argsort(-q, kind="stable")[:MOST_ROWS])
        worst, spread = q[np.isfinite(q)].min(initial=np.inf), max(self._spreads, default=0) or 1
        pitch = min(32, (bottom - top) // len(shown))
        for row, action in enumerate(shown):
            y, legal = top + pitch * row + pitch // 2, np.isfinite(q[action])
            greedy = legal and action == q.argmax()
            ink = ACCENT if greedy else INK if legal else FAINT
            _write(panel, MARGIN, y, self._names[action], ink)
            _write(panel, WIDTH - MARGIN, y, _number(q[action]) if legal else "-", ink, right=True)
            if legal:
                end = BAR_LEFT + 1 + BAR_WIDTH * (q[action] - worst) / spread
                draw.rectangle((BAR_LEFT, y - pitch // 4, end, y + pitch // 4), ACCENT if greedy else FAINT)

    def _draw_values(self, panel: Image.Image, top: int) -> None:
        if not self._values:
            return
        values, draw = np.array(self._values), ImageDraw.Draw(panel)
        low, high, right = values.min(), values.max(), WIDTH - 68
        _write(panel, MARGIN, top - 13, f"max Q, last {len(values)} steps", FAINT)
        _write(panel, WIDTH - MARGIN, top + 6, _number(high), FAINT, right=True)
        _write(panel, WIDTH - MARGIN, top + CHART_HEIGHT - 6, _number(low), FAINT, right=True)
        draw.rectangle((MARGIN, top, right, top + CHART_HEIGHT), outline=FAINT)
        xs = np.linspace(MARGIN, right, max(len(values), 20))[: len(values)]
        shares = (high - values) / (high - low) if high > low else np.full(len(values), 0.5)
        ys = top + 4 + (CHART_HEIGHT - 8) * shares
        draw.line(np.column_stack([xs, ys]).ravel().tolist(), ACCENT, 2)
        draw.circle((xs[-1], ys[-1]), 3, ACCENT)


def _number(value: float) -> str:
    return f"{value:z.{3 if abs(value) < 10 else 2}f}" if abs(value) < 1000 else f"{value:.4g}"


def _write(panel: Image.Image, x: int, y: int, text: str, ink: tuple[int, int, int], *, right: bool = False) -> None:
    glyphs = [_glyph(character) for character in text]
    if right:
        x -= sum(glyph.width for glyph in glyphs)
    for glyph in glyphs:
        panel.paste(ink, (x, y - glyph.height // 2), glyph)
        x += glyph.width


@functools.cache
def _glyph(character: str) -> Image.Image:
    """Drawn once each: laying out text for every frame would cost more than playing the game."""
    font = ImageFont.load_default(13)
    mask = Image.new("L", (max(1, round(font.getlength(character))), 16))
    ImageDraw.Draw(mask).text((0, 0), character, 255, font)
    return mask
