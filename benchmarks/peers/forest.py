"""python forest.py HOLED.csv DRAWS.csv DRAWS: miceforest, with five iterations.

Prints the seconds to fit and draw, and the new rows filled in a second. miceforest needs an
environment of its own: pip install miceforest lightgbm==4.5.0 "pandas<3"
"""

import json
import sys
import time

import miceforest
import pandas as pd

holed = pd.read_csv(sys.argv[1], keep_default_na=False, na_values=[""])
holed = holed.astype(dict.fromkeys(holed.select_dtypes(object), "category"))
count = int(sys.argv[3])

began = time.perf_counter()
kernel = miceforest.ImputationKernel(holed, num_datasets=count, random_state=0)
kernel.mice(5)
draws = [kernel.complete_data(k) for k in range(count)]
seconds = time.perf_counter() - began
pd.concat(draws).to_csv(sys.argv[2], index=False)

new_rows = holed.sample(10_000, replace=True, random_state=0).reset_index(drop=True)
began = time.perf_counter()
kernel.impute_new_data(new_rows, datasets=[0]).complete_data(0)
rate = len(new_rows) / (time.perf_counter() - began)
print(json.dumps({"seconds": seconds, "rows_a_second": rate}))
