"""Judges each module of a model against the module of the same name in a reference model.

What each call of the candidate took and gave is noted (watch, snapshots). When a call ends, the reference's module
runs on the same inputs, with the noted calls standing in for its children (rehearsal), and is judged (survey, verdicts).
"""

from kassay._model.entry import check_model

__all__ = ["check_model"]
