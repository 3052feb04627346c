"""What Temporal's web UI shows of a workflow: its search attributes, details and summaries.

Search attributes are left out where the server does not know them.
"""

from typing import Any

from temporalio import workflow
from temporalio.api.failure.v1 import ApplicationFailureInfo, Failure
from temporalio.common import SearchAttributeKey, SearchAttributePair, TypedSearchAttributes
from temporalio.exceptions import FailureError

from activities.attributes import BASE_MODEL, FAMILY, OUTCOME, REWARD, RUN, STEP
from trainsmith.runs.messages import EpisodeSummary, RunPlan
from workflows.calls import OVER_BUDGET, kind_of, root_cause

HALTED = "Halted. It goes on when its run is resumed."


def labels_at_start(plan: RunPlan, step: int, family: str = "") -> TypedSearchAttributes | None:
    """Return the search attributes with which a step or an episode is started."""
    pairs: list[SearchAttributePair[Any]] = [
        SearchAttributePair(RUN, plan.name),
        SearchAttributePair(STEP, step),
        *([SearchAttributePair(FAMILY, family)] if family else []),
    ]
    return TypedSearchAttributes(pairs) if plan.indexed else None


def label(plan: RunPlan, values: dict[SearchAttributeKey[Any], object]) -> None:
    """Set search attributes of the current workflow, skipping values of None."""
    updates = [key.value_set(value) for key, value in values.items() if value is not None]
    if plan.indexed and updates:
        workflow.upsert_search_attributes(updates)


def show_progress(plan: RunPlan) -> None:
    """Show how many of a run's steps are done."""
    label(plan, {RUN: plan.name, STEP: plan.steps_done})
    done = f"{plan.steps_done} of {plan.steps} steps are done. {plan.warning or ''}"
    workflow.set_current_details(done.strip())


class EpisodeLabels:
    """Shows what an episode is doing. A method that returns text gives an activity's summary."""

    def __init__(self, plan: RunPlan) -> None:
        self._plan, self._last_turn = plan, ""

    def writing(self, turn: int, attempt: int) -> str:
        """Show that the agent takes a turn."""
        workflow.set_current_details(
            f"Writing the job: turn {turn + 1} of {self._plan.max_turns}, "
            f"attempt {attempt} of {self._plan.max_attempts}."
        )
        return self._after_last_turn(f"turn {turn + 1}")

    def note_turn(self, turn: int, calls: str) -> None:
        """Keep a turn's tool calls for the next summary, as its own was written before them."""
        self._last_turn = calls and f"turn {turn + 1}: {calls}"

    def checking(self, attempt: int) -> str:
        """Name the check of a submitted job."""
        return self._after_last_turn(f"attempt {attempt}: check the job")

    def waiting_for_client(self) -> None:
        """Show that the next turn is an MCP client's to send."""
        workflow.set_current_details("Waiting for the MCP client's next call.")

    def waiting_for_baselines(self) -> None:
        """Show that it can go no further without the untrained models' scores."""
        workflow.set_current_details("Waiting for the untrained models' scores.")

    def waiting_for_pod(self) -> None:
        """Show that the job is in the pool's queue."""
        workflow.set_current_details("The job is valid, and waits for a pod.")

    def training(self, pod: str) -> str:
        """Show that the job is training."""
        workflow.set_current_details(f"Training on {pod}.")
        return f"train on {pod}"

    def scoring(self, pod: str) -> str:
        """Show that the trained model is being scored."""
        workflow.set_current_details(f"Scoring the trained model on {pod}.")
        return f"{'dev' if self._plan.rounds > 1 else 'hidden'} eval on {pod}"

    def giving_feedback(self, number: int) -> str:
        """Name the feedback on a round."""
        return f"feedback on round {number + 1} of {self._plan.rounds}"

    def scoring_best(self, pod: str) -> str:
        """Show that the best round's model takes the hidden eval."""
        workflow.set_current_details(f"Scoring the best round's model on {pod}.")
        return f"hidden eval on {pod}"

    def grading(self) -> str:
        """Name the computing of the reward."""
        return self._after_last_turn("reward")

    def ended(self, end: EpisodeSummary) -> None:
        """Show the episode's outcome and reward."""
        label(self._plan, {OUTCOME: end.outcome, BASE_MODEL: end.base_model, REWARD: end.reward})
        reward = "" if end.reward is None else f", with a reward of {end.reward:.3f}"
        rerun = f" This is rerun {end.revision}, which is in no update." if end.revision else ""
        workflow.set_current_details(f"Ended as `{end.outcome}`{reward}.{rerun}")

    def halted(self) -> None:
        """Show that the episode stopped with work left."""
        workflow.set_current_details(HALTED)

    def failed(self, error: FailureError) -> FailureError:
        """Show a failure, and return its bare cause. The failed activity has the stack trace."""
        cause, kind = root_cause(error), kind_of(error)
        label(self._plan, {OUTCOME: "over_budget" if kind == OVER_BUDGET else "infra_failed"})
        workflow.set_current_details("Failed. A reset, or `trainsmith retry`, goes on from here.")
        info = ApplicationFailureInfo(type=kind or "", non_retryable=True)
        return FailureError(cause, failure=Failure(message=cause, application_failure_info=info))

    def _after_last_turn(self, doing: str) -> str:
        last, self._last_turn = self._last_turn, ""
        return f"{doing}, after {last}" if last else doing
