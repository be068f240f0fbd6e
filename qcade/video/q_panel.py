"""The panel beside a video: each action's Q-value now, and the state's value over time."""

import collections

import numpy as np
from PIL import Image, ImageDraw

from qcade.video.drawing import ACCENT, FAINT, INK, MARGIN, PANEL_WIDTH, blank_panel, side_by_side, write
from qcade_core.errors import UserError
from qcade_core.evaluation import Episode
from qcade_core.policy import Policy, QPolicy

RIGHT, BARS_TOP, ROW_HEIGHT = PANEL_WIDTH - MARGIN, 36, 32
LEAST_CHART_HEIGHT, CHART_TITLE_HEIGHT = 80, 26
BAR_LEFT, BAR_WIDTH = 118, 90
MOST_ROWS, LONGEST_NAME = 18, 14
HISTORY = 200  # steps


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
        panel = blank_panel(screen)
        write(panel, MARGIN, 18, f"score {episode.score:,.6g}", INK)
        write(panel, RIGHT, 18, f"step {episode.length:,}", FAINT, right=True)
        bottom = panel.height - MARGIN
        bars_end = min(BARS_TOP + ROW_HEIGHT * len(self._q), bottom - LEAST_CHART_HEIGHT - CHART_TITLE_HEIGHT)
        self._draw_bars(panel, BARS_TOP, bars_end)
        self._draw_values(panel, max(bars_end + CHART_TITLE_HEIGHT, bottom - PANEL_WIDTH), bottom)
        return side_by_side(screen, panel)

    def _draw_bars(self, panel: Image.Image, top: int, bottom: int) -> None:
        """A bar is the lead over the worst action: from zero, all bars would look alike."""
        q, draw = self._q, ImageDraw.Draw(panel)
        shown = np.sort(np.argsort(-q, kind="stable")[:MOST_ROWS])
        worst, spread = q[np.isfinite(q)].min(initial=np.inf), max(self._spreads, default=0) or 1
        pitch = (bottom - top) // len(shown)
        for row, action in enumerate(shown):
            y, legal = top + pitch * row + pitch // 2, np.isfinite(q[action])
            greedy = legal and action == q.argmax()
            ink = ACCENT if greedy else INK if legal else FAINT
            write(panel, MARGIN, y, self._names[action], ink)
            write(panel, RIGHT, y, _number(q[action]) if legal else "-", ink, right=True)
            if legal:
                end = BAR_LEFT + 1 + BAR_WIDTH * (q[action] - worst) / spread
                draw.rectangle((BAR_LEFT, y - pitch // 4, end, y + pitch // 4), ACCENT if greedy else FAINT)

    def _draw_values(self, panel: Image.Image, top: int, bottom: int) -> None:
        if not self._values:
            return
        values, draw = np.array(self._values), ImageDraw.Draw(panel)
        low, high, right = values.min(), values.max(), PANEL_WIDTH - 68
        write(panel, MARGIN, top - 13, f"max Q, last {len(values)} steps", FAINT)
        write(panel, RIGHT, top + 6, _number(high), FAINT, right=True)
        write(panel, RIGHT, bottom - 6, _number(low), FAINT, right=True)
        draw.rectangle((MARGIN, top, right, bottom), outline=FAINT)
        xs = np.linspace(MARGIN, right, max(len(values), 20))[: len(values)]
        shares = (high - values) / (high - low) if high > low else np.full(len(values), 0.5)
        ys = top + 4 + (bottom - top - 8) * shares
        draw.line(np.column_stack([xs, ys]).ravel().tolist(), ACCENT, 2)
        draw.circle((xs[-1], ys[-1]), 3, ACCENT)


def _number(value: float) -> str:
    return f"{value:z.{3 if abs(value) < 10 else 2}f}" if abs(value) < 1000 else f"{value:.4g}"
