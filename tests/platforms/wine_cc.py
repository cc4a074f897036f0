"""A C compiler for Python under Wine, where none runs: `wine_cc.py FOLDER ARGUMENT...`.

It leaves its arguments in a folder, and waits while `test_emulated.py` gives them to a cross-compiler.
"""

import json
import os
import sys
import time

_, folder, *arguments = sys.argv
job = os.path.join(folder, str(os.getpid()))
with open(f"{job}.new", "w") as file:
    json.dump(arguments, file)
os.rename(f"{job}.new", f"{job}.asked")
while not os.path.exists(f"{job}.answered"):
    time.sleep(0.01)
with open(f"{job}.answered") as file:
    status, messages = json.load(file)
os.remove(f"{job}.answered")
sys.stderr.write(messages)
sys.exit(status)
