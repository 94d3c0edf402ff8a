import sys

from torch_align.cli import main

if __name__ == "__main__":
    sys.exit(main())
