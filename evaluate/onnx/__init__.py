"""The ONNX export of a run, which predicts without PyTorch and without arca.

limits.py      Which runs can be exported
graphs.py      The code that extracts and trains, wired into modules that can be traced
tracing.py     From such a module to its ONNX file
script.py      The source of the export's predict.py, which decodes, tokenises and prints
inlining.py    Making that script stand alone
folder.py      Writing all the files
"""
