"""Finds Chrome or Chromium. Run as a module, it exits 1 when there is none."""

import glob
import os
import shutil
import sys

NAMES = (
    "chromium-headless-shell",  # First, because it draws the same pages with less work.
    "chromium",
    "chromium-browser",
    "google-chrome",
    "google-chrome-stable",
    "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
    "/Applications/Chromium.app/Contents/MacOS/Chromium",
)
PLAYWRIGHT_DOWNLOADS = (
    "~/.cache/ms-playwright/chromium-*/chrome-linux*/chrome",
    "~/Library/Caches/ms-playwright/chromium-*/chrome-mac*/*.app/Contents/MacOS/*",
)


def find_browser():
    if chosen := os.environ.get("WAYPOST_TEST_BROWSER"):
        return shutil.which(chosen) or chosen  # A wrong choice should fail by name, not be skipped.
    downloads = [path for pattern in PLAYWRIGHT_DOWNLOADS for path in glob.glob(os.path.expanduser(pattern))]
    return next(filter(None, map(shutil.which, [*NAMES, *downloads])), None)


if __name__ == "__main__":
    sys.exit(find_browser() is None)
