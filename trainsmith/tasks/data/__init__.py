"""Makes a task of a user's questions and answers.

`spec` is the TOML file that names the data. It has `reading` turn the data into items, and `splits`
divide those. `task` is the result, and `checks` says whether its score can be trusted.
"""
