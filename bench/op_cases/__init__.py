"""The cases of op_workloads.py. Each file but common.py has a dictionary of them, named CASES."""
