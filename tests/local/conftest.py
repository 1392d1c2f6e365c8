import shutil

import pytest


@pytest.fixture
def migrated(installation, migrated_data):
    """An installation that has been started before, without the cost of doing so."""
    installation.home.create()
    shutil.copytree(migrated_data, installation.home.path / "postgres")
    return installation
