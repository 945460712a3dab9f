import random
import subprocess
import sys

import pytest

from glmon.config.text_file import read_text
from glmon.model.errors import GlmonError

WESTERN = ["box", "10.0.0.1", "\n", "# ", "büro", "josé@", "thème.toml", "ÅÄÖ", "µ", "°", "€", "½"]
OTHER = ["服务器", "сервер", "───", "→", "🚀", "# coding: cp1252\n"]


@pytest.mark.parametrize(
    ("mark", "encoding"),
    [
        ("", "utf-8"),
        ("\ufeff", "utf-8"),
        ("\ufeff", "utf-16-le"),
        ("\ufeff", "utf-16-be"),
        ("", "cp1252"),
    ],
)
def test_short_texts_are_read_exactly(tmp_path, mark, encoding):
    chance, path = random.Random(1), tmp_path / "hosts"
    pieces = WESTERN if encoding == "cp1252" else WESTERN + OTHER
    for _ in range(300):
        text = "".join(chance.choices(pieces, k=chance.randint(1, 6)))
        path.write_bytes((mark + text).encode(encoding))
        assert read_text(path) == text


@pytest.mark.parametrize(
    "data",
    [
        *(
            text.encode(e)
            for text in ("box", "büro\n")
            for e in ("utf-16-le", "utf-16-be", "utf-32")
        ),
        "büro\n".encode("utf-16")[:-1],
        b"\x7fELF\x81\x8d",
    ],
)
def test_other_bytes_are_refused_and_not_guessed_at(tmp_path, data):
    (path := tmp_path / "hosts").write_bytes(data)
    with pytest.raises(
        GlmonError, match=r"not text in .* with a byte-order mark\nSave it as UTF-8"
    ):
        read_text(path)


def test_the_shipped_themes_load_without_the_decoding_library():
    script = (
        "import sys; from glmon.tui.theme import load_theme, theme_files;"
        "print(len(list(map(load_theme, theme_files()))) > 1, 'charset_normalizer' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script]) == b"True False\n"
