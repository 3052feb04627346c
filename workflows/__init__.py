"""Temporal workflows. They hold control flow only, and all work is done by activities.

A run (`outer_loop`) plays steps (`outer_step`), and a step plays episodes (`episode`), which lease
their pods from `pool`. No workflow branches on a version: see `WORKFLOW_VERSION`.
"""
