"""Paints a captured screen as a terminal would.

Braille, blocks and box lines are drawn as shapes, as good terminals draw them: a font's own leave
gaps between cells.
"""

import unicodedata
from functools import cache

from PIL import Image, ImageDraw, ImageFont
from rich.ansi import AnsiDecoder
from rich.cells import get_character_cell_size
from rich.color import blend_rgb
from rich.console import Console
from rich.style import Style
from rich.terminal_theme import TerminalTheme

_SIXTEEN = [
    tuple(bytes.fromhex(colour))
    for colour in (
        *("000000", "e05561", "8cc265", "e5c07b", "4a88f0", "c162de", "42b3c2", "d7dae0"),
        *("5c6370", "ff616e", "a5e075", "f0d45d", "6db4ff", "de73ff", "4cd1e0", "ffffff"),
    )
]
_TERMINAL = TerminalTheme((16, 16, 16), (215, 218, 224), _SIXTEEN[:8], _SIXTEEN[8:])
_CELL = (8, 16)
_FONT_SIZE, _BASELINE, _MARGIN = 13, 12.25, 8
_SUPERSAMPLE = 8
_ARMS = {
    "─": "lr",
    "│": "ud",
    "━": "lr",
    "├": "udr",
    "┤": "udl",
    "┬": "lrd",
    "┴": "lru",
    "┼": "lrud",
    "┌": "rd",
    "┐": "ld",
    "└": "ru",
    "┘": "lu",
}
_ROUND = {"╭": (1, 1), "╮": (-1, 1), "╰": (1, -1), "╯": (-1, -1)}
# Left, top, right and bottom, in eighths of the cell.
_BLOCKS = {"▀": (0, 0, 8, 4), "▐": (4, 0, 8, 8), "▔": (0, 0, 8, 1)}
_BLOCKS |= {glyph: (0, 7 - index, 8, 8) for index, glyph in enumerate("▁▂▃▄▅▆▇█")}
_BLOCKS |= {glyph: (0, 0, index + 1, 8) for index, glyph in enumerate("▏▎▍▌▋▊▉")}
_SHADES = {"░": 64, "▒": 128, "▓": 192}
_BRAILLE_DOTS = ((0, 0), (0, 1), (0, 2), (1, 0), (1, 1), (1, 2), (0, 3), (1, 3))


def render(ansi, columns, scale=2):
    """An image of text that holds colour escape sequences, a line for each row."""
    lines = list(AnsiDecoder().decode(ansi.removesuffix("\n")))
    width, height, margin = _CELL[0] * scale, _CELL[1] * scale, _MARGIN * scale
    console = Console()
    cells = []
    for y, line in enumerate(lines):
        x = 0
        for text, style, _ in line.render(console):
            for character in text:
                size = get_character_cell_size(character)
                cells.append((x, y, size, character, style or Style()))
                x += size
    commonest = max({cell[4] for cell in cells[::97]}, key=[c[4] for c in cells[::97]].count)
    size = columns * width + 2 * margin, len(lines) * height + 2 * margin
    image = Image.new("RGB", size, _colours(commonest)[1])
    for x, y, cell_size, character, style in cells:
        left, top = margin + x * width, margin + y * height
        foreground, background = _colours(style)
        image.paste(background, (left, top, left + cell_size * width, top + height))
        if character != " ":
            image.paste(foreground, (left, top), _mask(character, bool(style.bold), scale))
        if style.underline:
            image.paste(
                foreground, (left, top + height - 2 * scale, left + width, top + height - scale)
            )
    return image


def save(image, path):
    """With a palette, which makes the file a third of the size."""
    image.quantize(256, Image.Quantize.MAXCOVERAGE, kmeans=1).save(path, optimize=True)


@cache
def _colours(style):
    front = style.color.get_truecolor(_TERMINAL) if style.color else _TERMINAL.foreground_color
    back = _TERMINAL.background_color
    if style.bgcolor:
        back = style.bgcolor.get_truecolor(_TERMINAL, foreground=False)
    if style.dim:
        front = blend_rgb(front, back, 0.45)
    return (tuple(back), tuple(front)) if style.reverse else (tuple(front), tuple(back))


@cache
def _mask(character, bold, scale):
    width, height = _CELL[0] * scale * max(get_character_cell_size(character), 1), _CELL[1] * scale
    large = Image.new("L", (width * _SUPERSAMPLE, height * _SUPERSAMPLE))
    if _draw_shape(ImageDraw.Draw(large), character, *large.size, scale * _SUPERSAMPLE):
        return large.reduce(_SUPERSAMPLE)
    mask = Image.new("L", (width, height))
    font = ImageFont.truetype(f"DejaVuSansMono{'-Bold' if bold else ''}.ttf", _FONT_SIZE * scale)
    ImageDraw.Draw(mask).text((width / 2, _BASELINE * scale), character, 255, font, anchor="ms")
    return mask


def _draw_shape(draw, character, width, height, pixel):
    def box(left, top, right, bottom, fill=255):
        draw.rectangle((left, top, right - 1, bottom - 1), fill)

    x, y = width // 2, height // 2
    if unicodedata.name(character, "").startswith("BRAILLE"):
        radius = pixel * 1.5
        for bit, (column, row) in enumerate(_BRAILLE_DOTS):
            if ord(character) >> bit & 1:
                cx, cy = (column + 0.5) * width / 2, (row + 0.5) * height / 4
                draw.ellipse((cx - radius, cy - radius, cx + radius - 1, cy + radius - 1), 255)
    elif character in _BLOCKS:
        left, top, right, bottom = _BLOCKS[character]
        box(left * width // 8, top * height // 8, right * width // 8, bottom * height // 8)
    elif character in _SHADES:
        box(0, 0, width, height, _SHADES[character])
    elif character in _ARMS:
        before, after = (pixel, 2 * pixel) if character == "━" else (0, pixel)
        arms = _ARMS[character]
        left, right = 0 if "l" in arms else x, width if "r" in arms else x + pixel
        top, bottom = 0 if "u" in arms else y, height if "d" in arms else y + pixel
        box(left, y - before, right, y + after)
        box(x, top, x + pixel, bottom)
    elif character in _ROUND:
        across, down = _ROUND[character]
        left, top = x - (across < 0) * 4 * width, y - (down < 0) * 4 * height
        corners = (left, top, left + 4 * width + pixel - 1, top + 4 * height + pixel - 1)
        draw.rounded_rectangle(corners, x, outline=255, width=pixel)
    else:
        return False
    return True
