"""Pods rented from Runpod. docs/cloud.md says how none is left billing.

`provider.py` buys a pod: it picks from `offers.py` and sends what `order.py` builds. `proof.py`
checks that a pod can delete itself. `reconcile.py` moves the pods' deadlines and finds those that
must go, and `fleet.py` deletes them. `api.py` and `account.py` talk to Runpod.
"""
