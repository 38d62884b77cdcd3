"""The rules of docs/contributing.md that a program can check."""

import ast

from tests.helpers import ROOT

LAYERS = [
    {"_core"},
    {"functional", "synthetic"},
    {"metrics", "losses", "baselines", "breakdowns"},
    {"leaderboards", "comparison"},
    {"readers"},
    {"distributed", "lightning", "plot", "scoring"},
    {"__init__"},
    {"cli", "__main__"},
]
LEVEL = {name: level for level, names in enumerate(LAYERS) for name in names}
OPTIONAL = {
    "lightning",
    "pytorch_lightning",
    "matplotlib",
    "pyarrow",
    "google",
    "google_crc32c",
    "h5py",
    "safetensors",
    "transformers",
}
PACKAGE = ROOT / "trajmetrics"
#: The one exception: MetricCaches is a reader, but is exported beside NAVSIM's metrics.
METRIC_CACHES = PACKAGE / "leaderboards" / "navsim" / "caches.py"


def imports(file):
    for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


def test_imports_run_one_way_and_extras_stay_at_the_edges():
    for file in PACKAGE.rglob("*.py"):
        level = LEVEL["readers" if file == METRIC_CACHES else file.relative_to(PACKAGE).parts[0].removesuffix(".py")]
        for package, *inner in imports(file):
            assert package not in OPTIONAL or level >= LEVEL["readers"] or file.stem == "judge", file
            assert package != "trajmetrics" or LEVEL.get(inner[0], LEVEL["__init__"]) <= level, file
