import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def test_the_wheel_holds_every_file_of_the_package_and_nothing_else(tmp_path):
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path]
    subprocess.run([*build, ROOT], check=True, capture_output=True)
    (wheel,) = tmp_path.glob("*.whl")
    names = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info" not in name}
    files = [path for path in (ROOT / "shortlist").rglob("*") if path.is_file()]
    assert names == {path.relative_to(ROOT).as_posix() for path in files if path.suffix != ".pyc"}
    assert "shortlist/web/static/review.html" in names
    assert {"shortlist/py.typed", "shortlist/templates/single.jinja"} <= names
