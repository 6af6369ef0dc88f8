"""The output folder: who may write to it, how parts are staged, and how a run becomes visible."""
