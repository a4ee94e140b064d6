import sys

from her.cli import main

sys.exit(main())
