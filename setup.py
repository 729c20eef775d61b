"""Build vidbench from the requirements and commands in settings.ini."""

import configparser
import shutil
from pathlib import Path

from setuptools import find_packages, setup
from setuptools.command.build_py import build_py


class BuildWithWorkflows(build_py):
    """Put the workflow notebooks in the wheel, under vidbench/workflows."""

    def run(self) -> None:
        super().run()
        workflows = Path(self.build_lib, "vidbench", "workflows")
        workflows.mkdir(parents=True, exist_ok=True)
        for notebook in Path("nbs").glob("*.ipynb"):
            shutil.copy(notebook, workflows)


config = configparser.ConfigParser()
config.read("settings.ini", encoding="utf-8")
project = config["vidbench"]

setup(
    description=project["description"],
    python_requires=f">={project['min_python']}",
    install_requires=project["requirements"].strip().splitlines(),
    extras_require={name: lines.strip().splitlines() for name, lines in config["extras"].items()},
    entry_points={"console_scripts": project["console_scripts"].strip().splitlines()},
    packages=find_packages(include=["vidbench", "vidbench.*"]),
    package_data={"": ["py.typed", "*.js", "*.css"]},
    cmdclass={"build_py": BuildWithWorkflows},
)
