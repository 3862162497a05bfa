"""Builds for ROCm, whichever torch is installed: python setup_rocm.py bdist_wheel"""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent))

from build_scripts import driver

driver.run_setup("rocm")
