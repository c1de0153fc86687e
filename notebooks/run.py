"""Execute the notebooks, and save them with their outputs.

python notebooks/run.py [--check] [NOTEBOOK ...]
"""

import argparse
import sys
from pathlib import Path

import nbformat
from nbclient import NotebookClient

HERE = Path(__file__).resolve().parent
METADATA = {
    "kernelspec": {"display_name": "Python 3", "language": "python", "name": "python3"},
    "language_info": {"name": "python"},
}


def execute(path):
    notebook = nbformat.read(path, as_version=4)
    client = NotebookClient(notebook, timeout=600, record_timing=False, coalesce_streams=True)
    client.execute(cwd=HERE)
    return notebook


def make_portable(notebook):
    """Leave out what belongs to this machine. Warnings name its files, so we only show them."""
    notebook.metadata = nbformat.from_dict(METADATA)
    for cell in notebook.cells:
        cell.metadata = {}
        for output in [o for o in cell.get("outputs", []) if o.get("name") == "stderr"]:
            sys.stderr.write(output.text)
            cell.outputs.remove(output)
    if str(HERE.parent) + "/data" in nbformat.writes(notebook):
        sys.exit("an output shows where this checkout lies: print a relative path instead")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("notebooks", nargs="*", type=Path, help="by default, all of them")
    parser.add_argument("--check", action="store_true", help="execute them, but save nothing")
    arguments = parser.parse_args()
    for path in arguments.notebooks or sorted(HERE.glob("*.ipynb")):
        print(path.name, flush=True)
        notebook = execute(path)
        make_portable(notebook)
        if not arguments.check:
            nbformat.write(notebook, path)


if __name__ == "__main__":
    main()
