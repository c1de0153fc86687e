"""`python -m tabulax`."""

import sys

from tabulax._cli import main

sys.exit(main())
