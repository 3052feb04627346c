"""Code that runs inside the sandbox, beside the job's own. The host trusts nothing that it says."""
