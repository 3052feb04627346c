"""The probe's verdict on the job that a turn submitted."""

from trainsmith.episodes import StoredEpisode
from trainsmith.probe import check_job
from trainsmith.records import Verdict
from trainsmith.sandbox.host import Sandbox


def judge(episode: StoredEpisode, number: int, sandbox: Sandbox | None) -> Verdict:
    turn, assignment = episode.turn(number), episode.assignment
    if stored := turn.verdict.find():
        return stored
    files, seed = turn.applied.read().files, assignment.training_seed
    return turn.verdict.commit(
        check_job(files, assignment.config, assignment.task, sandbox=sandbox, seed=seed)
    )
