"""Draws the panel beside a video, with each action's Q-value or probability."""

import abc
import collections
from collections.abc import Callable

import numpy as np
from PIL import Image, ImageDraw

from qcade.video.drawing import ACCENT, FAINT, INK, MARGIN, PANEL_WIDTH, blank_panel, side_by_side, write
from qcade_core.errors import UserError
from qcade_core.evaluation import Episode
from qcade_core.policy import Policy, QPolicy, Recall

RIGHT, BARS_TOP, ROW_HEIGHT = PANEL_WIDTH - MARGIN, 36, 32
LEAST_CHART_HEIGHT, CHART_TITLE_HEIGHT = 80, 26
BAR_LEFT, BAR_WIDTH = 118, 90
MOST_ROWS, LONGEST_NAME = 18, 14
HISTORY = 200  # steps


class ActionPanel(abc.ABC):
    """A panel that shows the episode's score and a bar for each action."""

    def __init__(self, names: list[str]) -> None:
        self._names = [" ".join(name.split())[:LONGEST_NAME] for name in names]
        self._numbers = np.full(len(names), -np.inf)  # −inf: illegal
        self._lengths = np.zeros(len(names))  # of the bars, from 0 to 1

    def beside(self, screen: Image.Image, episode: Episode) -> Image.Image:
        """Returns the screen with the panel for the episode's current state beside it."""
        if not episode.done:  # the final state keeps the last decision in view
            legal = np.array(episode.info.get("action_mask", np.ones(len(self._names))), bool)
            self._observe(np.asarray(episode.observation)[None], legal, episode.recall)
        panel = blank_panel(screen)
        write(panel, MARGIN, 18, f"score {episode.score:,.6g}", INK)
        write(panel, RIGHT, 18, f"step {episode.length:,}", FAINT, right=True)
        self._draw(panel, panel.height - MARGIN)
        return side_by_side(screen, panel)

    @abc.abstractmethod
    def _observe(self, batch: np.ndarray, action_mask: np.ndarray, recall: Recall | None) -> None:
        """Sets each action's number and bar length, from a batch of one observation."""

    @abc.abstractmethod
    def _draw(self, panel: Image.Image, bottom: int) -> None: ...

    def _draw_bars(self, panel: Image.Image, bottom: int) -> int:
        """Draws a row for each action above the height `bottom`, and returns the height at which the rows end."""
        numbers, draw = self._numbers, ImageDraw.Draw(panel)
        shown = np.sort(np.argsort(-numbers, kind="stable")[:MOST_ROWS])
        pitch = min(ROW_HEIGHT, (bottom - BARS_TOP) // len(shown))
        for row, action in enumerate(shown):
            y, legal = BARS_TOP + pitch * row + pitch // 2, np.isfinite(numbers[action])
            greedy = legal and action == numbers.argmax()
            ink = ACCENT if greedy else INK if legal else FAINT
            write(panel, MARGIN, y, self._names[action], ink)
            write(panel, RIGHT, y, _number(numbers[action]) if legal else "-", ink, right=True)
            if legal:
                end = BAR_LEFT + 1 + BAR_WIDTH * self._lengths[action]
                draw.rectangle((BAR_LEFT, y - pitch // 4, end, y + pitch // 4), ACCENT if greedy else FAINT)
        return BARS_TOP + pitch * len(shown)


class ProbabilityPanel(ActionPanel):
    """A panel whose bars are the probabilities with which the policy takes each action."""

    def __init__(self, probabilities: Callable[[np.ndarray, np.ndarray], np.ndarray], names: list[str]) -> None:
        super().__init__(names)
        self._probabilities = probabilities

    def _observe(self, batch: np.ndarray, action_mask: np.ndarray, recall: Recall | None) -> None:
        self._lengths = self._probabilities(batch, action_mask[None])[0]
        self._numbers = np.where(action_mask, self._lengths, -np.inf)

    def _draw(self, panel: Image.Image, bottom: int) -> None:
        end = self._draw_bars(panel, bottom - CHART_TITLE_HEIGHT)
        write(panel, RIGHT, end + CHART_TITLE_HEIGHT // 2, "each action's probability", FAINT, right=True)


class QPanel(ActionPanel):
    """A panel that shows each action's Q-value, above a chart of the highest Q-value over the last steps.

    A bar's length is the action's lead over the worst action, since bars from zero would all look alike.
    """

    def __init__(self, policy: Policy, names: list[str]) -> None:
        if not isinstance(policy, QPolicy):
            raise UserError("This policy has no Q-values to show. Leave out --q-panel, or use qcade watch --video.")
        super().__init__(names)
        self._policy = policy
        self._values: collections.deque[float] = collections.deque(maxlen=HISTORY)
        self._spreads: collections.deque[float] = collections.deque(maxlen=HISTORY)

    def _observe(self, batch: np.ndarray, action_mask: np.ndarray, recall: Recall | None) -> None:
        q = np.where(action_mask, self._policy.q_step(batch, [recall])[0][0], -np.inf)
        if len(legal := q[np.isfinite(q)]):
            self._values.append(float(legal.max()))
            self._spreads.append(float(np.ptp(legal)))
            self._lengths = (q - legal.min()) / (max(self._spreads) or 1)
        self._numbers = q

    def _draw(self, panel: Image.Image, bottom: int) -> None:
        end = self._draw_bars(panel, bottom - LEAST_CHART_HEIGHT - CHART_TITLE_HEIGHT)
        self._draw_values(panel, max(end + CHART_TITLE_HEIGHT, bottom - PANEL_WIDTH), bottom)

    def _draw_values(self, panel: Image.Image, top: int, bottom: int) -> None:
        """Draws the chart of the highest Q-value between the heights `top` and `bottom`."""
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
