"""Confines the code that an agent writes. docs/architecture.md says what each layer stops.

- Outside: `host` opens sandboxes, and talks to each through a `session`. It writes the job to one
  of its `folders`, and `allow_list` says what else may be read.
- `zygote` is the sandbox's parent, which forks a process for each job.
- That process calls `confine`, which applies `landlock` and `seccomp`, and then runs `guest`.
"""
