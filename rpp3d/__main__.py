import sys

from rpp3d.cli.main import main

sys.exit(main())
