import sys

from benchmarks.toolbox.runner import main

sys.exit(main())
