"""The systems that Tidegate is measured beside, each in its best form for workload W."""
