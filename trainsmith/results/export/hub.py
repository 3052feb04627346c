"""Pushes an exported folder to the Hugging Face Hub."""

from pathlib import Path

from huggingface_hub import HfApi, get_token
from huggingface_hub.errors import HFValidationError
from huggingface_hub.utils import validate_repo_id  # type: ignore[attr-defined]

from trainsmith.errors import TrainsmithError, UsageError
from trainsmith.utils.keys import quote


def check_push(repo: str) -> None:
    """Refuse a bad repository name or a missing token, before the export is made."""
    try:
        validate_repo_id(repo)
    except HFValidationError as error:
        raise UsageError(f"--push takes a repository such as you/agent: {error}") from None
    if not get_token():
        raise UsageError("pushing needs a Hugging Face token: set HF_TOKEN, or run `hf auth login`")


def push(folder: Path, repo: str, public: bool) -> str:
    """Upload a folder and return its URL. Unless `public`, a public repository is refused."""
    api = HfApi()
    try:
        made = api.create_repo(repo, private=not public, exist_ok=True)
        if not public and not api.model_info(made.repo_id).private:
            raise UsageError(f"{made.repo_id} is public; add --public to push to it")
        api.upload_folder(
            repo_id=made.repo_id, folder_path=folder, commit_message="Add the adapter"
        )
    except TrainsmithError:
        raise
    except Exception as error:
        raise TrainsmithError(
            f"cannot push to {repo}: {quote(error)}\n"
            f"The export is whole. Push it later with `hf upload {repo} {folder}`."
        ) from None
    return str(made)
