"""`tabulax demo`: real fits, from the data that come with the package."""

from typing import Any

from tabulax._cli import demo_plasma, demo_sirius


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser("demo", help="run a real fit on the data that come with tabulax")
    parser.set_defaults(run=demo_sirius.run)
    demos = parser.add_subparsers(metavar="DEMO", title="demos (the default is sirius)")
    demos.add_parser("sirius", help=demo_sirius.__doc__)
    plasma = demos.add_parser("plasma", help=demo_plasma.__doc__)
    plasma.set_defaults(run=demo_plasma.run)
    demo_plasma.add_arguments(plasma)
