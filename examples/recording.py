"""Fill gaps in a real recording: a neuron's membrane potential, from matplotlib's sample data.

python recording.py [STEPS]
"""

import sys

import numpy as np
from matplotlib import cbook
from matplotlib.figure import Figure

import pyroimpute

recording = np.fromfile(cbook.get_sample_data("membrane.dat", asfileobj=False), np.float32)
training, truth = [recording[:6000], recording[8000:]], recording[6000:8000]
steps = int(sys.argv[1]) if sys.argv[1:] else None
imputer = pyroimpute.fit(training, kind="signal", steps=steps)

time = np.arange(len(truth))
missing = time % 83 >= 71  # gaps of 12 samples
guess, draws = imputer.best_guess(truth, missing), imputer.impute(truth, missing, draws=6, seed=0)
line = np.interp(time, time[~missing], truth[~missing])
ratio = np.mean((guess - truth) ** 2) / np.mean((line - truth) ** 2)
print(f"squared error: {ratio:.2f} of linear interpolation's")

figure = Figure((10, 2.4), layout="constrained")
axes, shown = figure.subplots(), slice(50, 440)
axes.plot(time[shown], draws[:, shown].T, color="crimson", lw=0.6)
axes.plot(time[shown], truth[shown], color="black", lw=1)
figure.savefig("recording.png")
