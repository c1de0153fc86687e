"""Results as text and JSON."""

import dataclasses
import json


def amount(number, unit):
    if unit != "s" or number >= 1:
        return f"{number:.3g} {unit}"
    return f"{number * 1e3:.3g} ms" if number >= 1e-3 else f"{number * 1e6:.3g} us"


def line(result):
    verdict = {True: "met   ", False: "MISSED", None: "      "}[result.met]
    bound = (
        "" if result.target is None else f" ({'<=' if result.at_most else '>='} {result.target:g})"
    )
    return (
        f"{verdict} {result.ratio:8.2f}x{bound:11} {result.work}: "
        f"{amount(result.ours, result.unit)}; {result.peer}: {amount(result.theirs, result.unit)}"
    )


def write_json(results, path):
    rows = [dataclasses.asdict(r) | {"ratio": r.ratio, "met": r.met} for r in results]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"results": rows}, indent=1))
