"""Fill a partitioned Parquet data set with Dask, in worker processes.

python partitions.py    # writes a small data set with holes to holed/, and fills it into filled/
"""

import dask.dataframe as dd
import numpy as np
import pandas as pd

import pyroimpute


def fill(partition, imputer, partition_info):
    # Each partition has random numbers of its own, and all of them use one member of the model.
    return imputer.impute_part(partition, seed=0, part=partition_info["number"])


if __name__ == "__main__":
    random = np.random.default_rng(0)
    table = pd.DataFrame(
        random.normal(size=(400, 1)) + random.normal(size=(400, 3)) / 3, columns=list("abc")
    )
    table = pd.concat([table.mask(random.random(table.shape) < 0.2)] * 2, ignore_index=True)
    dd.from_pandas(table, npartitions=2).to_parquet("holed")

    imputer = pyroimpute.fit("holed", steps=100)  # on a random sample, however large the data is
    holed = dd.read_parquet("holed")
    filled = holed.map_partitions(fill, imputer, meta=holed._meta)
    filled.to_parquet("filled", compute_kwargs={"scheduler": "processes"})
