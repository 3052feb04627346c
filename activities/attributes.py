"""The search attributes by which Temporal's web UI filters our workflows."""

import asyncio
from typing import Any

import structlog
from temporalio.api.enums.v1 import IndexedValueType
from temporalio.api.operatorservice.v1 import AddSearchAttributesRequest
from temporalio.client import Client
from temporalio.common import SearchAttributeKey
from temporalio.service import RPCError, RPCStatusCode

log = structlog.get_logger()

RUN, STEP = SearchAttributeKey.for_keyword("Run"), SearchAttributeKey.for_int("Step")
FAMILY, OUTCOME = map(SearchAttributeKey.for_keyword, ("Family", "Outcome"))
BASE_MODEL = SearchAttributeKey.for_keyword("BaseModel")
REWARD = SearchAttributeKey.for_float("Reward")
_EXAMPLES: dict[SearchAttributeKey[Any], str] = {STEP: "0", REWARD: "0.5"}
_EXAMPLES |= dict.fromkeys((RUN, FAMILY, OUTCOME, BASE_MODEL), "'a'")
_REFUSALS = {
    *(RPCStatusCode.PERMISSION_DENIED, RPCStatusCode.UNIMPLEMENTED),
    *(RPCStatusCode.INVALID_ARGUMENT, RPCStatusCode.FAILED_PRECONDITION),
}


async def register(client: Client) -> bool:
    """Add our search attributes to the server, and return whether it knows them all now.

    One that it does not know would block a workflow.
    """
    if not (missing := await _missing(client)):
        return True
    kinds = {key.name: IndexedValueType.ValueType(key.indexed_value_type) for key in missing}
    request = AddSearchAttributesRequest(namespace=client.namespace, search_attributes=kinds)
    try:
        await client.operator_service.add_search_attributes(request)
    except RPCError as error:
        if error.status in _REFUSALS:
            log.warning("search_attributes_missing", names=list(kinds), cause=error.message)
            return False
        if error.status != RPCStatusCode.ALREADY_EXISTS:
            raise
    # A server's cache of its namespaces lags behind.
    for _ in range(30):
        if not await _missing(client):
            return True
        await asyncio.sleep(0.3)
    return False


async def _missing(client: Client) -> list[SearchAttributeKey[Any]]:
    """By a query, since Temporal Cloud lets no worker list them."""

    async def unknown(*keys: SearchAttributeKey[Any]) -> bool:
        try:
            await client.count_workflows(" AND ".join(f"{k.name} = {_EXAMPLES[k]}" for k in keys))
        except RPCError as error:
            if error.status in _REFUSALS:
                return True
            raise
        return False

    return [key for key in _EXAMPLES if await unknown(key)] if await unknown(*_EXAMPLES) else []
