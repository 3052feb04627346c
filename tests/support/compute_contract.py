"""What every compute provider, and the runner on its pods, must do."""

import uuid

import httpx
import pytest
import safetensors.torch

from tests.support.jobs import quick_job
from trainsmith.compute import boot_pod, connect, delete_pod
from trainsmith.config import JobLimits, SandboxConfig
from trainsmith.engine import GenerateRequest, TrainRequest
from trainsmith.errors import PodLost, never_interrupt
from trainsmith.models.sequences import Prompt
from trainsmith.runner import LEASE_HEADER
from trainsmith.runner.supervisor import MAX_BODY_BYTES
from trainsmith.runs.messages import Lease

REQUEST = TrainRequest(files=quick_job(), seed=1, limits=JobLimits(), sandbox=SandboxConfig())


def sample(runner, job):
    prompts = [Prompt(0, [3, 300, 301], 4, 0)]
    return runner.generate(
        GenerateRequest(base_model="nano-small", job=job, temperature=1, prompts=prompts)
    )


def assert_keeps_the_contract(compute, store, config, while_it_runs=lambda pod: None):
    job = uuid.uuid4().hex
    boot_pod(compute, store, "pod-a", config, never_interrupt)
    try:
        pod = compute.create("pod-a", config)
        assert compute.create("pod-a", config) == pod
        assert compute.names() == ["pod-a"]
        with connect(store, Lease(pod="pod-a", number=1)) as runner:
            training = runner.train(job, REQUEST, lambda _: None, never_interrupt)
            assert (training.fault, training.updates) == (None, 2)
            assert runner.train(job, REQUEST, lambda _: None, never_interrupt) == training
            assert sample(runner, job)[0].logprobs != sample(runner, None)[0].logprobs
            assert "lm_head.weight" in safetensors.torch.load(runner.weights(job))
            runner.discard(job)
            with pytest.raises(PodLost, match="no weights"):
                sample(runner, job)
        assert "training_finished" in compute.log_tail("pod-a")
        while_it_runs(pod)
    finally:
        for _ in range(2):
            delete_pod(compute, store, "pod-a")
    assert compute.names() == []
    with pytest.raises(PodLost, match="was deleted"):
        connect(store, Lease(pod="pod-a", number=2))


def asker(pod, lease):
    good = {"Authorization": f"Bearer {pod.token}", LEASE_HEADER: str(lease)}

    def status(method, path, headers=None, **options):
        sent = {name: value for name, value in (good | (headers or {})).items() if value}
        return httpx.request(
            method, pod.url + path, headers=sent, trust_env=False, timeout=60, **options
        ).status_code

    return status


def assert_refuses_bad_requests(pod, lease):
    status, job = asker(pod, lease), f"/jobs/{uuid.uuid4().hex}"
    assert status("GET", "/health") == 200
    routes = [("GET", "/health"), ("PUT", "/deadline?seconds=0"), ("POST", "/generate")]
    routes += [("PUT", job), ("GET", job), ("DELETE", job), ("GET", f"{job}/weights")]
    for token in ("", "Bearer x", f"Bearer {pod.token}x"):
        assert {status(*route, {"Authorization": token}) for route in routes} == {401}

    assert status("PUT", job, content=bytes(MAX_BODY_BYTES + 1)) == 413
    assert status("POST", "/generate", content=(bytes(2**20) for _ in range(65))) == 413

    for path in ("../outside.py", "/etc/outside.py", "a/../../outside.py", "~/outside.py"):
        body = REQUEST.model_dump() | {"files": REQUEST.files | {path: ""}}
        assert status("PUT", job, json=body) == 400
    assert status("GET", job) == status("GET", "/jobs/..%2Fstore/weights") == 404
    outside = {"base_model": "nano-small", "job": "../x", "temperature": 1, "prompts": []}
    assert status("POST", "/generate", json=outside) == 400

    assert status("GET", job, {LEASE_HEADER: "x"}) == 400
    assert status("PUT", job, content="{") == status("PUT", job, json={}) == 400
