from fastnn._core.stats.products import project as project
from fastnn._core.stats.products import scatter as scatter
