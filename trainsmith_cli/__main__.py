"""Runs the command as `python -m trainsmith_cli`."""

import sys

from trainsmith_cli.main import main

sys.exit(main())
