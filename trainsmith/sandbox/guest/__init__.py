"""Code that runs inside the sandbox, beside the job's own. The host trusts nothing that it says.

`serving` is its loop, and `verifiers_api` loads and runs the job's environment.
"""

# A row's answer is cut to this length for the probe.
LONGEST_ANSWER = 2000
