#!/usr/bin/env python3
"""Draws docs/benchmarks.svg from the tables of docs/benchmarks.md, so that each figure is written once."""

from dataclasses import dataclass
from html import escape
from pathlib import Path

DOCS = Path(__file__).resolve().parents[1] / "docs"
WIDTH, LABEL_WIDTH, LONGEST_BAR, LINE = 720, 190, 440, 24
STYLE = """text { font: 14px sans-serif; fill: #1f2328 } .title { font-weight: bold }
.page { fill: #fff } .ours { fill: #0969da } .peer { fill: #afb8c1 }
@media (prefers-color-scheme: dark) { text { fill: #e6edf3 } .page { fill: #0d1117 } .peer { fill: #57606a } }"""


@dataclass(frozen=True)
class Bar:
    label: str
    row: str
    column: str


PANELS = {
    "Laya, 512 tokens, two CPU cores": [
        Bar("onepass", "onepass", "1 × 512"),
        Bar("laya package", "`laya` 0.4.15", "1 × 512"),
        Bar("ONNX Runtime", "ONNX Runtime 1.32", "1 × 512"),
    ],
    "Decider-0.8B, 512 tokens, two CPU cores": [
        Bar("onepass", "onepass", "Time, ms"),
        Bar("PyTorch, FP32", "PyTorch, FP32", "Time, ms"),
        Bar("llama.cpp, F16", "llama.cpp, F16", "Time, ms"),
    ],
    "Laya, 512 tokens, one H200": [
        Bar("onepass", "512 tokens", "p50"),
        Bar("Transformers in a graph", "512 tokens", "Transformers in a CUDA graph"),
    ],
}


def read_cells(page: str) -> dict[tuple[str, str], str]:
    """Each cell by its row's and its column's heading. The first table with those headings wins."""
    cells: dict[tuple[str, str], str] = {}
    for paragraph in page.split("\n\n"):
        if paragraph.startswith("|"):
            columns, _, *rows = (
                [cell.strip(" *") for cell in line.split("|")[1:-1]] for line in paragraph.splitlines()
            )
            for row in rows:
                for column, cell in zip(columns, row, strict=True):
                    cells.setdefault((row[0], column), cell)
    return cells


def draw(cells: dict[tuple[str, str], str]) -> str:
    shapes, top = [], LINE
    for title, bars in PANELS.items():
        shapes.append(f'<text class="title" x="10" y="{top}">{escape(title)}</text>')
        figures = [cells[bar.row, bar.column] for bar in bars]
        times = [float(figure.replace(",", "")) for figure in figures]
        for bar, figure, time in zip(bars, figures, times, strict=True):
            top += LINE
            length = round(LONGEST_BAR * time / max(times))
            kind = "ours" if bar.label == "onepass" else "peer"
            shapes += [
                f'<text x="10" y="{top}">{escape(bar.label)}</text>',
                f'<rect class="{kind}" x="{LABEL_WIDTH}" y="{top - 14}" width="{length}" height="18"/>',
                f'<text x="{LABEL_WIDTH + length + 8}" y="{top}">{figure} ms</text>',
            ]
        top += LINE + 12
    start = f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{top - LINE}">'
    page = '<rect class="page" width="100%" height="100%"/>'
    return "\n".join([start, f"<style>{STYLE}</style>", page, *shapes, "</svg>\n"])


if __name__ == "__main__":
    chart = draw(read_cells((DOCS / "benchmarks.md").read_text(encoding="utf-8")))
    (DOCS / "benchmarks.svg").write_text(chart, encoding="utf-8")
