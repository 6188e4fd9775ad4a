"""Writes sections as HTML, Markdown, LaTeX and figure files."""

import base64
import io
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import jinja2
import matplotlib
from matplotlib.figure import Figure

from ...data.common.atomic_io import write_atomically, write_text
from ...data.common.formatting import slugify
from ...data.common.table_io import write_table
from .document import IMAGES_PAGE, SUBGROUPS_FILE, Block, CsvFile, Gallery, Plot, Section
from .escaping import escape_latex, escape_markdown
from .latex import lay_out_table
from .pdf_fonts import subset_fonts
from .style import RC_PARAMS


def write_sections(sections: Sequence[Section], directory: Path) -> None:
    """Write the report's pages and `figures/` to `directory`, replacing an earlier report's."""
    environment = _create_environment()
    private_sections = list(_filter_sections(sections, has_patient_images=True))
    public_sections = list(_filter_sections(sections, has_patient_images=False))
    for name in (IMAGES_PAGE, SUBGROUPS_FILE):
        (directory / name).unlink(missing_ok=True)
    for block in (block for section in sections for block in section.blocks):
        if isinstance(block, CsvFile):
            write_table(directory / block.name, block.header, block.rows)
    with matplotlib.rc_context(RC_PARAMS), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser uses its own fonts
        file_stems, images = _write_figures(_list_plots(public_sections), directory / "figures")
        for plot in _list_plots(private_sections):
            images[plot.name] = _encode_base64(_render_svg(plot))
    if private_sections:
        page = environment.get_template("index.html").render(
            title="stagesweep: patients' images. Share this page only as you would the data.",
            sections=private_sections,
            images=images,
        )
        write_text(directory / IMAGES_PAGE, page)
    for name in ("report.md", "tables.tex", "index.html"):
        text = environment.get_template(name).render(
            title="stagesweep report",
            sections=public_sections,
            file_stems=file_stems,
            images=images,
        )
        write_text(directory / name, text)


def _create_environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=jinja2.select_autoescape(["html"]),
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters |= {
        "tex": escape_latex,
        "tex_layout": lay_out_table,
        "md": escape_markdown,
        "class_name": lambda block: type(block).__name__,
    }
    return environment


def _filter_sections(sections: Sequence[Section], has_patient_images: bool) -> Iterator[Section]:
    """Keep only the plots with patients' images, or everything except those."""
    for section in sections:
        blocks: list[Block] = []
        for block in section.blocks:
            if isinstance(block, Gallery):
                plots = [p for p in block.plots if p.has_patient_images == has_patient_images]
                if plots:
                    blocks.append(Gallery(plots))
            elif not has_patient_images and not isinstance(block, CsvFile):
                blocks.append(block)
        if blocks:
            yield replace(section, blocks=blocks)


def _list_plots(sections: Sequence[Section]) -> list[Plot]:
    blocks = (block for section in sections for block in section.blocks)
    return [plot for block in blocks if isinstance(block, Gallery) for plot in block.plots]


def _freeze_layout(figure: Figure) -> None:
    """Run the layout engine once and remove it, as with one every `savefig` draws twice."""
    if engine := figure.get_layout_engine():
        engine.execute(figure)
    figure.set_layout_engine(None)


def _render_svg(plot: Plot) -> str:
    _freeze_layout(plot.figure)
    buffer = io.StringIO()
    plot.figure.savefig(buffer, format="svg", metadata={"Date": None})
    return buffer.getvalue()


def _encode_base64(svg: str) -> str:
    return base64.b64encode(svg.encode()).decode()


def _write_figures(plots: Sequence[Plot], directory: Path) -> tuple[dict[str, str], dict[str, str]]:
    """Write each plot as SVG and PDF. Returns the file stems and base64 SVGs, by plot name."""
    for suffix in ("svg", "pdf"):
        for stale_path in list(directory.glob(f"[0-9][0-9]*-*.{suffix}")):
            stale_path.unlink()
    file_stems = {}
    images = {}
    for number, plot in enumerate(plots, 1):
        stem = f"{number:02}-{slugify(plot.name)}"
        svg = _render_svg(plot)
        write_text(directory / f"{stem}.svg", svg)
        file_stems[plot.name] = stem
        images[plot.name] = _encode_base64(svg)
    with tempfile.TemporaryDirectory() as font_directory:
        subset_fonts((plot.figure for plot in plots), Path(font_directory))
        for plot in plots:
            with write_atomically(directory / f"{file_stems[plot.name]}.pdf") as temporary_path:
                plot.figure.savefig(temporary_path, format="pdf", metadata={"CreationDate": None})
    return file_stems, images
