"""The base of every part of a stored result."""

from pydantic import BaseModel, ConfigDict


class Record(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False, serialize_by_alias=True)
