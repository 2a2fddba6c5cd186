from importlib import import_module

# By name, because `cli` joins this package only when it is installed.
import_module("pyroimpute.cli").main(prog_name="pyroimpute")
