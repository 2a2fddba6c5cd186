"""Fill in missing characters, after reading the language reference that comes with Python.

python text.py [STEPS]
"""

import sys
from pydoc_data.topics import topics

import numpy as np

import pyroimpute

# Some paragraphs occur under several topics, and none may be both learnt and tested.
paragraphs = dict.fromkeys(
    " ".join(each.split()) for topic in topics.values() for each in topic.split("\n\n")
)
codes = np.frombuffer(" ".join(paragraphs).encode("ascii", "replace"), np.uint8)
training, truth = codes[None, :-20_000], codes[-20_000:]
imputer = pyroimpute.fit(training, kind="tokens", steps=int(sys.argv[1]) if sys.argv[1:] else None)

missing = np.random.default_rng(0).random(len(truth)) < 0.15
guess = imputer.best_guess(truth, missing)
for shown in (np.where(missing, ord("_"), truth), guess):
    print(bytes(shown[1000:1090].tolist()).decode())

# The bigram model's exact posterior, which uses the seen characters on both sides.
pairs = np.full((128, 128), 0.01)
np.add.at(pairs, (training[0, :-1], training[0, 1:]), 1)
step = pairs / pairs.sum(1, keepdims=True)
forward = np.where(missing[:, None], 1.0, np.eye(128)[truth])
backward = forward.copy()
for place in np.flatnonzero(missing[1:]) + 1:
    forward[place] = forward[place - 1] @ step
for place in np.flatnonzero(missing[:-1])[::-1]:
    backward[place] = step @ backward[place + 1]
accuracy, bigram = (
    np.mean((each == truth)[missing]) for each in (guess, (forward * backward).argmax(1))
)
print(f"hidden characters right: {accuracy:.0%}, against a bigram model's {bigram:.0%}")
