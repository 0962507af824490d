"""ARCA, one file per part. Equation numbers are the paper's; `arca.cache.tables` has the legend for dimensions.

Eq. 1          routing.py      Eq. 8          relations.py
Eq. 2 to 4     text.py         Eq. 9 to 12    losses.py, with Eq. 7
Eq. 5 and 6    enhancer.py     Eq. 13 to 15   inference.py
Ours           cues.py         The whole      head.py
               words.py
               matcher.py, match_losses.py and matches.py, which find none or several
"""
