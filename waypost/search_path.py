"""Makes the user's modules importable, and notices when one has the name of a package of ours."""

import os
import sys
import sysconfig
from pathlib import Path

from django.core.exceptions import ImproperlyConfigured

OUR_PACKAGES = ("approvals", "config", "runs", "tools", "waypost")
OUR_ROOT = Path(__file__).resolve().parent.parent


def add_working_directory() -> None:
    for folder in _user_folders():
        for name in OUR_PACKAGES:
            if (folder / f"{name}.py").is_file():
                raise ImproperlyConfigured(advise_renaming(folder / f"{name}.py"))
            if os.path.isfile(folder / name / "__init__.py"):
                raise ImproperlyConfigured(advise_renaming(folder / name))
    if not _holds_waypost(Path.cwd()):
        # After the standard library, so that a stray queue.py or email.py breaks nothing.
        packages = sysconfig.get_path("purelib")
        sys.path.insert(sys.path.index(packages) if packages in sys.path else len(sys.path), os.getcwd())
    if (OUR_ROOT / "manage.py").is_file():
        # Child processes must find this checkout even when it was never installed.
        _pass_on(OUR_ROOT)


def pass_on_project(settings_module: str) -> None:
    """Child processes must find the settings and apps of a project that includes Waypost."""
    top = sys.modules[settings_module.partition(".")[0]]
    if top.__name__ not in OUR_PACKAGES:
        place = next(iter(getattr(top, "__path__", ())), None) or str(top.__file__)
        folder = Path(place).resolve().parent
        if folder != Path(sysconfig.get_path("purelib")).resolve():
            _pass_on(folder)


def _pass_on(folder: Path) -> None:
    inherited = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    if str(folder) not in inherited:
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(folder), *inherited]))


def explain_failed_import(error: BaseException | None) -> str | None:
    """A plain folder called tools/ is harmless until somebody tries to import from it."""
    while error is not None:
        if isinstance(error, ImportError) and (name := (error.name or "").partition(".")[0]) in OUR_PACKAGES:
            for folder in _user_folders():
                if any((folder / name).glob("*.py")):
                    return advise_renaming(folder / name)
        error = error.__cause__ or error.__context__
    return None


def _user_folders() -> list[Path]:
    entries = [os.getcwd(), *filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))]
    return [Path(entry) for entry in entries if os.access(entry, os.X_OK) and not _holds_waypost(Path(entry))]


def _holds_waypost(folder: Path) -> bool:
    return os.path.isfile(folder / "waypost" / "search_path.py")


def advise_renaming(path: Path) -> str:
    return (
        f"{path} has the same name as Waypost's own `{path.stem}` package, and Python can import only one of them. "
        f"Rename it, for example to my_{path.name}, and change the imports that use it."
    )
