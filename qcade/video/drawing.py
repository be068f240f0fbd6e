"""Draws the panel beside a game's screen: its background and its text."""

import functools

from PIL import Image, ImageDraw, ImageFont

PANEL_WIDTH, LEAST_HEIGHT, MARGIN = 280, 400, 12
PAPER, INK, FAINT, ACCENT = (18, 22, 30), (226, 232, 240), (130, 142, 162), (250, 190, 60)


def blank_panel(screen: Image.Image) -> Image.Image:
    """Returns an empty panel that is at least as tall as the screen."""
    return Image.new("RGB", (PANEL_WIDTH, max(screen.height, LEAST_HEIGHT)), PAPER)


def side_by_side(screen: Image.Image, panel: Image.Image) -> Image.Image:
    """Returns one picture with the screen on the left and the panel on the right."""
    frame = Image.new("RGB", (screen.width + panel.width, panel.height), PAPER)
    frame.paste(screen, (0, (panel.height - screen.height) // 2))
    frame.paste(panel, (screen.width, 0))
    return frame


def write(
    panel: Image.Image, x: int, y: int, text: str, ink: tuple[int, int, int], *, size: int = 13, right: bool = False
) -> None:
    """Draws one line of text, centred on the height `y`. It starts at `x`, or ends there if `right` is true."""
    glyphs = [_glyph(character, size) for character in text]
    if right:
        x -= sum(glyph.width for glyph in glyphs)
    for glyph in glyphs:
        panel.paste(ink, (x, y - glyph.height // 2), glyph)
        x += glyph.width


@functools.cache
def _glyph(character: str, size: int) -> Image.Image:
    """Returns the picture of one character. Caching these is much faster than laying out text for every frame."""
    font = ImageFont.load_default(size)
    mask = Image.new("L", (max(1, round(font.getlength(character))), round(1.25 * size)))
    ImageDraw.Draw(mask).text((0, 0), character, 255, font)
    return mask
