"""`python -m transom_service` is the `transom` command."""

import sys

from transom_service.cli import main

if __name__ == "__main__":
    sys.exit(main())
