"""Builds for the platform that this machine's torch and compilers point to."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent))

from build_scripts import driver

driver.run_setup(driver.detect_platform())
