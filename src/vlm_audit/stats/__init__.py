"""Arrays in, numbers out. docs/methods.md defines each statistic.

`confidence` is the confidence in the answer given, and `correct` is true where that answer is right.
"""
