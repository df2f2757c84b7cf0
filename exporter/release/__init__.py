"""A folder of models as one release: all or nothing, with one report and one baseline."""
