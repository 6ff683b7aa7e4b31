"""Held changes: what a person's sessions wrote to guarded paths, kept out of the project.

Sessions get a private copy of each guarded folder and of git's config. A change is the difference
between that copy and the project, and it stays in the copy until it is applied or discarded.
"""
