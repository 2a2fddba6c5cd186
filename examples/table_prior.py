"""Use a table's imputer as the prior in your own Pyro model: python table_prior.py [STEPS]

Some patients' cholesterol readings were lost, but a rough test of their sum survives. The imputer
knows what such patients usually have, and variational inference adds what the test says.
"""

import sys

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from pyro.infer import SVI, Trace_ELBO
from pyro.infer.autoguide import AutoNormal
from sklearn.datasets import load_diabetes

import pyroimpute

patients = load_diabetes(as_frame=True, scaled=False).data[["age", "bmi", "bp", "s2", "s3", "s5"]]
patients = patients.rename(columns={"s2": "ldl", "s3": "hdl", "s5": "triglycerides"})
earlier, new, lost = patients[:400], patients[400:], ["ldl", "hdl"]

imputer = pyroimpute.fit(earlier)
prior = imputer.predictive(new, lost, particles=10)
places = [imputer.event_columns.index(name) for name in lost]
noise = np.random.default_rng(0).normal(0, 10, len(new))
readings = torch.tensor(new[lost].sum(axis=1).to_numpy() + noise)


def model():
    with pyro.plate("patients", len(new)):
        row = pyro.sample("row", prior)
        pyro.sample("test", dist.Normal(row[..., places].sum(-1), 10), obs=readings)


pyro.set_rng_seed(0)
guide = AutoNormal(model)
svi = SVI(model, guide, pyro.optim.Adam({"lr": 0.05}), Trace_ELBO())
for _ in range(int(sys.argv[1]) if sys.argv[1:] else 300):
    svi.step()

before, after = (
    (imputer.to_frame(rows).ldl.to_numpy() - new.ldl).abs().mean()
    for rows in (prior.mean, guide.median()["row"])
)
print(f"error in LDL from the other columns alone: {before:.1f}; with the test: {after:.1f}")
