"""Jobs that span several subjects, one module for each."""
