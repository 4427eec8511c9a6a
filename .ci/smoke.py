"""Build the wheel, install it outside the checkout, and run every flow's smoke preset from it, twice.

Usage: python .ci/smoke.py PATH_TO_UV
"""

import json
import os
import shutil
import site
import subprocess
import sys
import tempfile
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parent.parent
UNCACHED_STEP_PREFIXES = ("throughput.", "demo.")  # Measurements, and the page that shows them.


def install_wheel(uv: str, temporary_directory: Path) -> Path:
    """Create an environment with our wheel and the dependencies of this one, and return its bin directory."""
    subprocess.run([uv, "build", "--quiet", "--out-dir", temporary_directory, CHECKOUT], check=True)
    subprocess.run([uv, "venv", "--quiet", "--python", sys.executable, temporary_directory / "venv"], check=True)
    [wheel], [site_packages] = temporary_directory.glob("*.whl"), temporary_directory.glob("venv/lib/*/site-packages")
    subprocess.run(
        [uv, "pip", "install", "--quiet", "--no-deps", "--python", temporary_directory / "venv", wheel], check=True
    )
    # A directory named in a .pth file does not have its own .pth files read, so the editable install stays out.
    (site_packages / "dependencies.pth").write_text("\n".join(site.getsitepackages()))
    for path in CHECKOUT.glob("simyard/**/__pycache__/*.nb[ci]"):  # Numba validates them by the source's content.
        (directory := site_packages / path.parent.relative_to(CHECKOUT)).mkdir(parents=True, exist_ok=True)
        shutil.copy(path, directory)
    return temporary_directory / "venv/bin"


def main() -> None:
    with tempfile.TemporaryDirectory() as temporary_directory:
        os.chdir(temporary_directory)
        for name in [name for name in os.environ if name.startswith(("PREFECT_", "PYTHONPATH"))]:
            del os.environ[name]
        os.environ.update(PREFECT_HOME=f"{temporary_directory}/prefect", SIMYARD_STORE=f"{temporary_directory}/store")
        os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
        simyard = shutil.which("simyard", path=install_wheel(sys.argv[1], Path(temporary_directory)))

        from simyard.catalog import VERIFY, list_all_flows
        from simyard.cli.prefect_server import start_server
        from simyard.runtime.telemetry import disable_telemetry

        disable_telemetry()
        with start_server("127.0.0.1", 0, embedded=True) as (url, wait_until_ready):
            wait_until_ready()
            os.environ["PREFECT_API_URL"] = url
            for entry in (entry for entry in list_all_flows() if entry != VERIFY):  # Its command runs no flow.
                command = [simyard, *entry.command.split(), "--preset", "smoke", "--json"]
                first = json.loads(subprocess.check_output(command))["steps"]
                existing_entries = set(Path("store/artifacts").glob("*/*"))
                second = json.loads(subprocess.check_output(command))["steps"]
                print(f"{entry.name}: {first}, then {second}", flush=True)
                new_steps = [
                    entry_directory.parent.name
                    for entry_directory in set(Path("store/artifacts").glob("*/*")) - existing_entries
                ]
                if second["computed"] > sum(step.startswith(UNCACHED_STEP_PREFIXES) for step in new_steps):
                    sys.exit(f"{entry.name} recomputed cached steps on its second run: {second}")


if __name__ == "__main__":
    main()
