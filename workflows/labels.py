"""A workflow's search attributes. They are left out where the server does not know them."""

from typing import Any

from temporalio import workflow
from temporalio.common import SearchAttributeKey, SearchAttributePair, TypedSearchAttributes

from activities.attributes import FAMILY, RUN, STEP
from trainsmith.runs.messages import RunPlan


def labels_at_start(plan: RunPlan, step: int, family: str = "") -> TypedSearchAttributes | None:
    pairs: list[SearchAttributePair[Any]] = [
        SearchAttributePair(RUN, plan.name),
        SearchAttributePair(STEP, step),
        *([SearchAttributePair(FAMILY, family)] if family else []),
    ]
    return TypedSearchAttributes(pairs) if plan.indexed else None


def label(plan: RunPlan, values: dict[SearchAttributeKey[Any], object]) -> None:
    updates = [key.value_set(value) for key, value in values.items() if value is not None]
    if plan.indexed and updates:
        workflow.upsert_search_attributes(updates)


def progress_of(plan: RunPlan) -> str:
    return f"{plan.steps_done} of {plan.steps} steps are done. {plan.warning or ''}".strip()
