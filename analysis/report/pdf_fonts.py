"""Small font files for the PDF figures.

matplotlib embeds a subset of the font in each PDF, and parsing the whole font for that takes
longer than drawing most figures. Here it is parsed once for all of them.
"""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from fontTools import subset
from matplotlib.figure import Figure
from matplotlib.font_manager import findfont
from matplotlib.text import Text


def subset_fonts(figures: Iterable[Figure], directory: Path) -> None:
    """Point the texts of `figures` to fonts in `directory` that have only their characters.

    The figures must have been drawn, as their tick labels do not exist before.
    """
    texts_by_font: defaultdict[str, list[Text]] = defaultdict(list)
    for text in (text for figure in figures for text in figure.findobj(Text) if text.get_text()):
        texts_by_font[findfont(text.get_fontproperties())].append(text)
    for index, (font_path, texts) in enumerate(texts_by_font.items()):
        options = subset.Options(layout_features=["kern"], glyph_names=True, font_number=0)
        options.drop_tables += ["FFTM", "GSUB", "MATH"]
        subsetter = subset.Subsetter(options)
        subsetter.populate(text="".join(text.get_text() for text in texts))
        subset_path = directory / f"{index}.ttf"
        with subset.load_font(font_path, options) as font:
            subsetter.subset(font)
            font.save(subset_path)
        for text in texts:
            text.get_fontproperties().set_file(subset_path)
