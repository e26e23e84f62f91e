"""All that the add-ons may use of the MLPs, beside their public API."""

from fastnn.mlp._base import BaseMLP, train_watched, with_callbacks
from fastnn.mlp._data.feed import Feed, Source
from fastnn.mlp._data.inputs import InputFormat, check_stack, is_stack
from fastnn.mlp._data.schema import ClassTotals, Encoder, Targets
from fastnn.mlp._fitted import compute_dtype, input_format, loss_of, output_dtype
from fastnn.mlp._fitting import FitCall
from fastnn.mlp._settings import Settings
from fastnn.mlp._solvers import SOLVERS
from fastnn.mlp._training.engine import Engine, moments_for
from fastnn.mlp._training.loop import Hooks
from fastnn.mlp._training.state import TrainingState
from fastnn.mlp._training.validation import Validation, split_rows
from fastnn.mlp._weights import Arrays, load
