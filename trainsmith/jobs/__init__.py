"""A training job: the files that the agent writes, and how they are read and checked.

- `files`: a job's folder and its template. `task_files` adds a data task's rows and scorer.
- `config`: reads `config.toml`, whose keys are in `stages`.
- `environment`: runs `environment.py` in the sandbox.
- `sft_data`: the rows of supervised training. `sft_job` is the default job on those.
- `probe`: decides whether a job is valid.
"""
