"""`python -m adinterface_testsuite` is the `adinterface` command."""

import sys

from adinterface_testsuite._cli import main

if __name__ == "__main__":
    sys.exit(main())
