"""Plays one job as an episode would: probe, runner over HTTP, hidden eval and grade."""

import fcntl
import itertools
import shutil
from contextlib import ExitStack, nullcontext
from functools import cache

from tests.support.loopback import serving
from trainsmith.compute import address
from trainsmith.config import ComputeConfig
from trainsmith.engine.factory import make_engine
from trainsmith.episode.eval_sets import eval_set_of
from trainsmith.episode.evaluate import score_best, score_job
from trainsmith.episode.grade import grade
from trainsmith.episode.train import train_job
from trainsmith.episode.trial import measure_baseline
from trainsmith.episode.validate import verdict_on
from trainsmith.errors import never_interrupt
from trainsmith.loop.setup import create_or_resume
from trainsmith.runner.jobs import Jobs
from trainsmith.runner.server import make_app
from trainsmith.runs.messages import Lease
from trainsmith.runs.records import AppliedTurn, OpeningPrompt
from trainsmith.sandbox.host import Sandbox
from trainsmith.types import Pod

SEED = 7_318_264_950_417
MODEL, TOKEN, EPISODE = "nano-small", "the-pods-token", "s000-g00-e00"
SETTINGS = {
    "seed": SEED,
    "tasks.families": ["calc_chain"],
    "tasks.variants": 1,
    "job.base_models": [MODEL],
    "eval.items": 24,
}


class Stage(ExitStack):
    """The run is always named `a`, so a job can be told every path in advance."""

    def __init__(self, home, rounds=1):
        super().__init__()
        self._settings = SETTINGS | {"agent.rounds": rounds}
        self.home, self.outputs, self.drafts = home, home.folder("jobs"), home.folder("drafts")
        self.lock = home.path / "held-by-any-survivor"
        self.lock.touch()
        self.sandbox = self.enter_context(Sandbox(home))
        self._leases = itertools.count(1)
        self._runner = cache(self._start_runner)

    def fresh_run(self, **settings):
        shutil.rmtree(self.home.path / "store/runs", ignore_errors=True)
        return create_or_resume(self.home.store, self._settings | settings, "a")

    def play(self, engine, files, settings, credulous=nullcontext, after_training=lambda: None):
        run = self.fresh_run(**settings)
        episode, lease = run.episode(EPISODE), Lease(pod=engine, number=next(self._leases))
        eval_set = eval_set_of(episode.assignment)
        baseline = measure_baseline(self._runner(engine), run.store, eval_set, MODEL).score
        episode.prompt.commit(OpeningPrompt(messages=[], baselines={MODEL: baseline}))
        episode.turn(0).applied.commit(
            AppliedTurn(text="", replies=[], files=files, submitted=True)
        )
        played = episode.round(0)
        with credulous():
            try:
                valid = verdict_on(episode, 0, self.sandbox).valid
                if valid and train_job(run, played, lease, lambda _: None, never_interrupt):
                    after_training()
                    score_job(run, played, lease, never_interrupt)
                    if played.dev.find():
                        score_best(run, episode, lease, never_interrupt)
            except OSError as error:
                return grade(episode, infra_failure=str(error))
        return grade(episode)

    def wait_for_survivors(self):
        with self.lock.open() as file:
            fcntl.flock(file, fcntl.LOCK_EX)

    def _start_runner(self, name):
        engine = make_engine(self.sandbox, ComputeConfig(engine=name, pods=1))
        url = self.enter_context(serving(make_app(Jobs(engine, self.outputs, self.drafts), TOKEN)))
        address(self.home.store, name).write(Pod(name=name, url=url, token=TOKEN))
        return engine
