"""PLAED, one file per part. The letter names the parts but prints no formula: docs/plaed.md says which are ours.

Dynamic semantic awareness gate   gate.py       Box losses, informative samples   losses.py
Semantics-boost transformer       boost.py      Fine-tuning                       backbones.py, augmentation.py
Two-stage decoder                 decoder.py    The whole                         head.py
Ours                              focus.py
"""
