"""Commands that write and try one training job, with no agent and no server."""
