"""What Streamlit runs for every view of a page. It is run outside its package, so it imports by name."""

import sys
from importlib import import_module

if __name__ == "__main__":
    import_module("clbench.leaderboard.app").main(sys.argv[1:])
