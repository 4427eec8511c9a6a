import sys

from simyard.cli import main

sys.exit(main())
