"""Opens a window that shows pictures at a steady rate and reports the keys that are pressed."""

import contextlib
import time
from collections.abc import Iterator

from PIL import Image

from qcade.video.drawing import PAPER
from qcade.video.variables import default_variables
from qcade_core.errors import UserError

# Importing pygame would otherwise name every window's class after the script.
with default_variables(PYGAME_HIDE_SUPPORT_PROMPT="1", SDL_VIDEO_X11_WMCLASS="qcade"):
    import pygame

LEAST_SIDE = 480  # of a game's picture, which makes an Atari screen three times its size
DESKTOP_SHARE = 0.9
POLL_SECONDS = 0.01
QUIT_KEYS = {"escape", "q"}


class Closed(Exception):
    """Raised where the user closes the window."""


class Window:
    """A pygame window. Keys go by pygame's names, such as "left", "space" and "a"."""

    def __init__(self) -> None:
        self.held: set[str] = set()
        self._picture: pygame.Surface | None = None
        self._due = 0.0

    def show(self, picture: Image.Image, title: str) -> None:
        """Shows the picture, and opens the window if this is its first."""
        if self._picture is None:
            pygame.display.init()  # again, in case the environment has shut pygame down
            width, height = pygame.display.get_desktop_sizes()[0]
            scale = min(1, DESKTOP_SHARE * width / picture.width, DESKTOP_SHARE * height / picture.height)
            pygame.display.set_mode((round(scale * picture.width), round(scale * picture.height)), pygame.RESIZABLE)
        self._picture = pygame.image.frombytes(picture.tobytes(), picture.size, "RGB")
        self._paint()
        if pygame.display.get_caption()[:1] != (title,):
            pygame.display.set_caption(title)

    def wait(self, seconds: float) -> list[str]:
        """Waits until `seconds` after the previous wait ended, and returns the keys pressed since then."""
        self._due = max(self._due + seconds, time.monotonic())  # a late frame is not made up for by a rush
        pressed = self._poll()
        while (left := self._due - time.monotonic()) > 0:
            time.sleep(min(left, POLL_SECONDS))
            pressed += self._poll()
        return pressed

    def wait_for_keys(self, *wanted: str) -> list[str]:
        """Waits until one of the `wanted` keys is pressed, or any key if none is named. Returns the pressed keys."""
        while True:
            pressed = self.wait(POLL_SECONDS)
            if any(key in wanted or not wanted for key in pressed):
                return pressed

    def _poll(self) -> list[str]:
        """Handles the waiting events, and returns the keys that were pressed. Raises Closed on a request to quit."""
        pressed = []
        for event in pygame.event.get():
            if event.type == pygame.KEYDOWN:
                pressed.append(pygame.key.name(event.key))
                self.held.add(pressed[-1])
            elif event.type == pygame.KEYUP:
                self.held.discard(pygame.key.name(event.key))
            elif event.type in (pygame.WINDOWEXPOSED, pygame.WINDOWSIZECHANGED):
                self._paint()
            if event.type == pygame.QUIT or QUIT_KEYS.intersection(pressed):
                raise Closed
        return pressed

    def _paint(self) -> None:
        surface = pygame.display.get_surface()
        if surface is None or self._picture is None:
            return
        place = self._picture.get_rect().fit(surface.get_rect())
        surface.fill(PAPER)
        same_size = place.size == self._picture.get_size()
        surface.blit(self._picture if same_size else pygame.transform.smoothscale(self._picture, place.size), place)
        pygame.display.flip()


@contextlib.contextmanager
def open_window(instead: str) -> Iterator[Window]:
    """Yields a window, and leaves the `with` block when the user closes it.

    Without a display it raises UserError, with `instead` as the advice.
    """
    with contextlib.ExitStack() as restore:
        restore.enter_context(default_variables(SDL_VIDEO_X11_WMCLASS="qcade"))  # the name in a task bar
        restore.callback(pygame.display.quit)
        with contextlib.suppress(pygame.error):
            pygame.display.init()
        if not pygame.display.get_init() or pygame.display.get_driver() in ("dummy", "offscreen"):
            raise UserError(f"There is no display to open a window on. {instead}")
        # An environment that draws with pygame may restart it, and must not be given the headless driver then.
        with default_variables(SDL_VIDEODRIVER=pygame.display.get_driver()), contextlib.suppress(Closed):
            yield Window()
