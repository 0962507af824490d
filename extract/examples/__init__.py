"""A detector for the user's own classes, learned from a few example boxes with no gradient through any backbone.

formats.py, choosing.py    Reading the examples, and checking them before any model loads
learning.py                Fitting the heads below, and judging them on examples that were held out
detector.py                The three stages in turn:
patches.py                   1. DINOv2's patches say where the classes are, and vote for boxes
outlines.py                  2. SAM corrects the boxes of classes whose votes are rough
crops.py                     3. DINOv2 looks at each box closely, and says which class it is, if any
backbone.py, linear.py     DINOv2, and the linear models on top of it
heads.py                   What was learned, as the text that a cache and a run store

Boxes here are xyxy, as fractions of the photo.
"""
