"""Values listings in the middle of an ordinary Beam pipeline."""

from typing import NamedTuple

import apache_beam as beam
import pandas as pd
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

from knnscore.transforms import Score


class Listing(NamedTuple):
    listing: str
    town: str
    floor_area: float | None


SALES = pd.DataFrame(
    {
        "town": ["Ayr", "Ayr", "Ayr", "Ely", "Ely"],
        "floor_area": [60.0, 80.0, 150.0, 70.0, 90.0],
        "price": [120_000, 160_000, 310_000, 250_000, 300_000],
    }
)
LISTINGS = [Listing("L1", "Ayr", 72.0), Listing("L2", "Ely", 85.0), Listing("L3", "Ely", None)]


def main() -> None:
    with beam.Pipeline(FnApiRunner()) as pipeline:
        scored, rejected = (
            pipeline
            | beam.Create(LISTINGS).with_output_types(Listing)
            | Score(SALES, target="price", task="regression", id="listing", match="town", k=2)
        )
        _ = scored | "Show" >> beam.Map(lambda row: print(row.listing, row.prediction))
        _ = rejected | "Explain" >> beam.Map(lambda row: print(row.listing, row.reason))


if __name__ == "__main__":
    main()
