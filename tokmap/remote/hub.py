"""Downloading a model's files from the Hugging Face hub, where a file that fails to come must not pass for absent."""

from pathlib import Path

from tokmap.errors import warn
from tokmap.remote.retry import RemoteError, is_transient, is_unreachable, retried, status_of


def hub_file(model: str, file: str, beside: tuple[str, ...] = ()) -> Path | None:
    """A local copy of the file, or None if the hub says that the model has none.

    Without the hub, a file counts as absent if the hub once said so, or if one of the files `beside` it is here
    already. That earns a warning, unless `HF_HUB_OFFLINE` is set.
    """
    from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache
    from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError

    def was_absent() -> bool:
        known = try_to_load_from_cache(model, file)
        return known is not None and not isinstance(known, str)

    def is_worth_waiting(error: BaseException) -> bool:
        return is_transient(error) and not was_absent()

    try:
        return Path(retried(hf_hub_download, transient=is_worth_waiting, first_contact=True)(model, file))
    except Exception as error:  # the hub client and its HTTP library each have their own
        status, is_unanswered = status_of(error), isinstance(error, LocalEntryNotFoundError)
        is_rest_here = any(isinstance(try_to_load_from_cache(model, other), str) for other in beside)
        # A mirror's plain 404 does not say whether it means the file or the model.
        if isinstance(error, EntryNotFoundError) and (not is_unanswered or (status == 404 and is_rest_here)):
            return None
        cause = f"status {status}" if status else type(error.__cause__ or error).__name__
        is_out_of_reach = status is None and (is_unanswered or is_unreachable(error))
        if not was_absent() and not (is_out_of_reach and is_rest_here):
            raise RemoteError(
                f"{model}: is no file or folder here, and the Hugging Face hub did not give its {file} ({cause}). "
                "Check the name, the network and, for a gated model, `hf auth login`."
            ) from error
        if not constants.HF_HUB_OFFLINE:
            warn(
                f"{model}: the Hugging Face hub could not be asked for {file} ({cause}), so the model is taken to have "
                "none. If it has one, run this again when the hub answers. HF_HUB_OFFLINE=1 works without it."
            )
        return None
