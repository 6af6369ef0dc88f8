"""Writes a synthetic town's sales: earlier ones as the reference, and two files to value."""

from pathlib import Path

import numpy as np
import pandas as pd

EARLIER, RECENT = 40_000, 10_000


def make_sales(count: int, seed: int = 7) -> pd.DataFrame:
    """Prices go by kind, floor area, age and nearness to the centre or the lake."""
    random = np.random.default_rng(seed)
    east, north = random.normal(0, 4, (2, count))
    floor_area = random.lognormal(4.7, 0.35, count)
    age = random.integers(0, 100, count)
    kind = random.choice(["flat", "terrace", "detached"], count, p=[0.4, 0.4, 0.2])
    district = (np.arctan2(north, east) / np.pi * 6 + 6).astype(int) + 1
    location = (
        1
        + 0.9 * np.exp(-np.hypot(east, north) / 3)
        + 0.6 * np.exp(-np.hypot(east - 5, north + 3) / 1.5)
    )
    price = 2_400 * floor_area * location * (1 - 0.002 * age) * random.lognormal(0, 0.06, count)
    price *= np.where(kind == "detached", 1.2, 1)
    return pd.DataFrame(
        {
            "sale_id": [f"S{number:06}" for number in range(count)],
            "sold": np.datetime64("2022-01-01") + np.arange(count) * 1826 // count,
            "district": [f"D{number:02}" for number in district],
            "kind": kind,
            "east_km": east.round(3),
            "north_km": north.round(3),
            "floor_area": floor_area.round(1),
            "age": age,
            "price": price.round(-2).astype(int),
        }
    )


def main() -> None:
    folder = Path(__file__).parent / "data"
    (folder / "recent").mkdir(parents=True, exist_ok=True)
    sales = make_sales(EARLIER + RECENT)
    sales[:EARLIER].to_parquet(folder / "earlier.parquet")
    recent = sales[EARLIER:].copy()
    # Real exports have gaps, and the run should show what becomes of them.
    recent.loc[recent.index[::1_000], "floor_area"] = np.nan
    recent[: RECENT // 2].to_csv(folder / "recent" / "first-half.csv", index=False)
    recent[RECENT // 2 :].to_parquet(folder / "recent" / "second-half.parquet")


if __name__ == "__main__":
    main()
