"""Its modules are imported by a name that is made at run time."""
