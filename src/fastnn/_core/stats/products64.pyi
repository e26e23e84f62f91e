from fastnn._core.stats.products import add_gram as add_gram
from fastnn._core.stats.products import add_scatter as add_scatter
from fastnn._core.stats.products import add_scatter_with_zeros as add_scatter_with_zeros
from fastnn._core.stats.products import project as project
from fastnn._core.stats.products import weigh_rows as weigh_rows
