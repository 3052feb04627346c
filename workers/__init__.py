"""The processes that run workflows and activities, and the Temporal server that they poll.

`supervisor.py` starts everything that one home needs, for `run` and `up`. `single.py` is
`trainsmith worker`, which serves only the queues that it is given. Both build their workers with
`queues.py`. Commands that serve no queue reach the server through `client.py`.
"""
