"""Splits the Breast Cancer Wisconsin (Diagnostic) table, as scikit-learn bundles it, 80 to 20.

The table is the work of W. H. Wolberg, W. N. Street and O. L. Mangasarian (1995).
"""

from pathlib import Path

from sklearn.datasets import load_breast_cancer


def main() -> None:
    folder = Path(__file__).parent / "data"
    folder.mkdir(exist_ok=True)
    bundled = load_breast_cancer(as_frame=True)
    samples = bundled.data.assign(diagnosis=bundled.target_names[bundled.target])
    new = samples.sample(frac=0.2, random_state=0)
    samples.drop(new.index).to_csv(folder / "diagnosed.csv", index_label="sample")
    new.to_csv(folder / "new.csv", index_label="sample")


if __name__ == "__main__":
    main()
