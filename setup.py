"""Joins the two source roots into one distribution. The rest is in pyproject.toml."""

from setuptools import find_packages, setup

setup(
    packages=find_packages("pipeline") + find_packages("kernels"),
    package_dir={
        "knnscore": "pipeline/knnscore",
        "knnscore_kernels": "kernels/knnscore_kernels",
    },
    package_data={"": ["py.typed", "*.css", "*.html", "*.js"]},
)
