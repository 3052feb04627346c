import sys

from trainsmith_cli.main import main

sys.exit(main())
