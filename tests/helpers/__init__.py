"""What the tests share. Nothing in this folder is a test."""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
