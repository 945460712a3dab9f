import sys

from glmon.cli.main import main

sys.exit(main())
