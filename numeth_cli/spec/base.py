"""Base classes of the Pydantic spec models."""

from collections.abc import Iterable
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, model_validator
from pydantic_core import InitErrorDetails, PydanticCustomError

from numeth_cli.errors import Key, split_key, suggest_choices
from numeth_cli.spec.expect import ExpectationRule
from numeth_cli.spec.fields import Integer, Text
from numeth_cli.spec.messages import format_validation_error


def build_validation_error(errors: Iterable[tuple[Key, str]]) -> ValidationError:
    """Return a ValidationError of (key, message) pairs, with keys relative to the current block."""
    return ValidationError.from_exception_data(
        "spec", [_build_error_details(key, message, None) for key, message in errors]
    )


def _build_error_details(key: Key, message: str, raw: Any, kind: str = "spec") -> InitErrorDetails:
    error = PydanticCustomError(kind, "{message}", {"message": message})
    return InitErrorDetails(type=error, loc=split_key(key), input=raw)


class Block(BaseModel):
    """A mapping in a spec. Validators raise ValueError, or `build_validation_error` with keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    def get_inapplicable_keys(self) -> dict[str, str]:
        """Keys that have no effect here, each with its reason, such as "needs method: sobol".

        Giving one is an error, and the recorded spec leaves out their defaults.
        """
        return {}

    @model_validator(mode="wrap")
    @classmethod
    def _validate_keys(cls, raw: Any, validate: Any) -> Any:
        try:
            block = validate(raw)
        except ValidationError as error:
            keys = [field.alias or name for name, field in cls.model_fields.items()]
            errors = [_add_key_suggestion(details, keys) for details in error.errors()]
            raise ValidationError.from_exception_data("spec", errors) from None
        inapplicable = block.get_inapplicable_keys().items() if isinstance(raw, dict) else ()
        if rejected := [(key, reason) for key, reason in inapplicable if raw.get(key) is not None]:
            raise build_validation_error(
                (key, f"does not apply: it {reason}; remove it") for key, reason in rejected
            )
        return block


def require_exactly_one(block: Block, *keys: str) -> None:
    present_keys = [key for key in keys if getattr(block, key) is not None]
    if len(present_keys) != 1:
        suffix = f", not {' and '.join(present_keys)}" if present_keys else ""
        raise ValueError(f"give exactly one of {', '.join(keys)}{suffix}")


def _add_key_suggestion(details: Any, keys: list[str]) -> InitErrorDetails:
    if details["type"] == "extra_forbidden" and len(details["loc"]) == 1:
        message = f"unknown key; {suggest_choices(str(details['loc'][0]), keys)}"
        return _build_error_details(details["loc"], message, details["input"], "unknown_key")
    kind = details["type"] if details["type"] in ("unknown_key", "absent") else "spec"
    kind = "absent" if details["type"] == "missing" else kind
    return _build_error_details(
        details["loc"], format_validation_error(details), details["input"], kind
    )


Unit = Annotated[Text, AfterValidator(lambda text: " ".join(text.split()))]


class StudySpec(Block):
    study: str | None = Field(None, description="The command, such as `mc run`.")
    name: Text | None = Field(
        None, description="Names the run directory. The default is the spec file's name."
    )
    title: Text | None = Field(None, description="The heading of the summary and the report.")
    description: Text | None = Field(None, description="Plain text to show under that heading.")
    units: dict[Text, Unit] = Field(
        {}, description="Units of other names than inputs and model outputs, such as data columns."
    )
    seed: Integer | None = Field(
        None, ge=0, description="Fixes all randomness. Drawn and recorded if absent."
    )
    expect: dict[Text, ExpectationRule] = Field(
        {}, description="Rules for values of the result, by dotted path. A broken one is exit 1."
    )
